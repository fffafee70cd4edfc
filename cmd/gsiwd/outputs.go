package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A namedFile is a file that the user has given gsiwd, and what for.
type namedFile struct {
	role, path string
	output     bool // gsiwd writes it
}

// files lists what a daemon will write, and then what it must not write over.
func (f *daemonFlags) files(command []string) []namedFile {
	files := []namedFile{
		{"--pcap", f.pcap, true},
		{"--trace", cmp.Or(f.trace, f.file.Trace), true},
		{"--report", f.report, true},
		{"--sarif", f.checks.sarif, true},
		{"--config", f.configPath, false},
	}
	if len(command) > 0 {
		program, _ := exec.LookPath(command[0])
		files = append(files, namedFile{"COMMAND", program, false})
	}
	return append(files,
		namedFile{"standard input", "/dev/stdin", false},
		namedFile{"standard output", "/dev/stdout", false},
		namedFile{"standard error", "/dev/stderr", false})
}

// distinctFiles refuses an output that is also a later file, by whatever name.
// It touches none of them.
func distinctFiles(files []namedFile) error {
	for i, a := range files {
		for _, b := range files[i+1:] {
			// To name an output /dev/stdout is to ask for that.
			meant := !b.output && strings.HasPrefix(b.path, "/dev/std") && (strings.HasPrefix(a.path, "/dev/std") || strings.Contains(a.path, "/fd/"))
			if a.output && a.path != "" && b.path != "" && !meant && sameFile(a.path, b.path) {
				return fmt.Errorf("%s and %s are the same file, %q; give each its own", a.role, b.role, a.path)
			}
		}
	}
	return nil
}

// sameFile reports whether writing to one path would spoil the other.
func sameFile(a, b string) bool {
	infoA, nameA := locate(a)
	infoB, nameB := locate(b)
	return nameA == nameB && os.SameFile(infoA, infoB) && infoA.Mode()&fs.ModeCharDevice == 0
}

// locate returns a file or, if it is yet to be made, its directory and its name there.
func locate(path string) (fs.FileInfo, string) {
	const maxLinks = 40
	if info, err := os.Stat(path); err == nil {
		return info, ""
	}
	dir, name := filepath.Split(path)
	for range maxLinks {
		link, err := os.Readlink(dir + name)
		if err != nil {
			break
		} else if !filepath.IsAbs(link) {
			link = dir + link
		}
		dir, name = filepath.Split(link)
	}
	info, _ := os.Stat(dir + ".")
	return info, name
}
