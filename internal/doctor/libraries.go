package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// libraries says where a program would find rdma-core.
type libraries struct {
	dirs       []string // patterns, in the order of search
	configDirs []string // where libibverbs reads NAME.driver files
	drivers    []string // providers that the environment has it load besides
}

func systemLibraries() libraries {
	var l libraries
	l.dirs = strings.FieldsFunc(os.Getenv("LD_LIBRARY_PATH"), func(r rune) bool { return r == ':' })
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		l.dirs = append(l.dirs, filepath.Join(prefix, "lib"))
	}
	l.dirs = append(l.dirs, "/usr/local/lib", "/usr/local/lib64", "/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib")
	l.configDirs = []string{"/etc/libibverbs.d"}
	for _, dir := range l.dirs { // a build in another prefix keeps its own
		l.configDirs = append(l.configDirs, filepath.Join(dir, "../etc/libibverbs.d"))
	}
	l.drivers = strings.FieldsFunc(os.Getenv("RDMAV_DRIVERS")+":"+os.Getenv("IBV_DRIVERS"),
		func(r rune) bool { return r == ':' || r == ';' })
	return l
}

// first returns the first file that matches one of the names in one of the
// directories, or "".
func first(dirs []string, names ...string) string {
	for _, dir := range dirs {
		for _, name := range names {
			if found, _ := filepath.Glob(filepath.Join(dir, name)); len(found) > 0 {
				return found[0]
			}
		}
	}
	return ""
}

func (l libraries) examine(profiles []string) []Finding {
	findings := []Finding{
		l.library("libibverbs", Failure, "libibverbs1 (Debian, Ubuntu) or libibverbs (Fedora)"),
		l.library("librdmacm", Warning, "librdmacm1 (Debian, Ubuntu) or librdmacm (Fedora)"),
	}
	for i, profile := range profiles {
		f := l.provider(profile)
		if i == 0 && f.Verdict != OK {
			f.Verdict = Failure
		}
		findings = append(findings, f)
	}
	return findings
}

func (l libraries) library(name string, ifMissing Verdict, packages string) Finding {
	if file := first(l.dirs, name+".so.1"); file != "" {
		return Finding{OK, name, file, ""}
	}
	return Finding{ifMissing, name, name + ".so.1 was not found", "install " + packages}
}

// Provider checks for the library through which programs use a profile's
// devices. Without it, libibverbs passes them over.
func Provider(profile string) Finding { return systemLibraries().provider(profile) }

func (l libraries) provider(profile string) Finding {
	name, advice := profile, "install ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora)"
	if profile == "zxdh" {
		name, advice = "zrdma", "no release of rdma-core has it: build one that does, and add its lib directory to LD_LIBRARY_PATH"
	}
	f := Finding{Warning, profile + " provider", "", advice}
	pattern := "lib" + name + "-rdmav*.so"
	file := first(l.dirs, pattern, "libibverbs/"+pattern)
	switch {
	case file == "":
		f.Detail = fmt.Sprintf("%s was not found, so programs will see no %s device", pattern, profile)
	case first(l.configDirs, name+".driver") == "" && !slices.Contains(l.drivers, name):
		f.Detail = fmt.Sprintf("no %s.driver file tells libibverbs to load %s", name, file)
		f.Advice = "set RDMAV_DRIVERS=" + name
	default:
		f.Verdict, f.Detail, f.Advice = OK, file, ""
	}
	return f
}
