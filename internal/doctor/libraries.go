package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"gsiw/internal/profile"
	"gsiw/internal/spec"
)

// libraries says where a program would find rdma-core.
type libraries struct {
	dirs       []string // patterns, in the order of search
	configDirs []string // where libibverbs reads NAME.driver files
	drivers    []string // providers that the environment has it load besides
}

// systemLibraries looks in the usual places, and in further installation prefixes.
func systemLibraries(prefixes ...string) libraries {
	var l libraries
	l.dirs = strings.FieldsFunc(os.Getenv("LD_LIBRARY_PATH"), func(r rune) bool { return r == ':' })
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		prefixes = append(prefixes, prefix)
	}
	for _, prefix := range prefixes {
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

func (l libraries) examine(profiles []*profile.Profile) []Finding {
	findings := []Finding{
		l.library("libibverbs", Failure, "libibverbs1 (Debian, Ubuntu) or libibverbs (Fedora)"),
		l.library("librdmacm", Warning, "librdmacm1 (Debian, Ubuntu) or librdmacm (Fedora)"),
	}
	for i, p := range profiles {
		f := l.provider(p)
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
	return Finding{ifMissing, name, "found no " + name + ".so.1", "install " + packages}
}

// MissingProviders returns advice for each profile whose provider library is
// nowhere that command would load it from. A program may bring its own, so
// ask only about devices that none has opened.
func MissingProviders(devices []spec.Device, command string) (advice []string) {
	var prefixes []string
	if path, err := exec.LookPath(command); err == nil {
		prefixes = append(prefixes, filepath.Join(filepath.Dir(path), ".."))
	}
	l := systemLibraries(prefixes...)
	for _, d := range devices {
		f := l.provider(d.Card.Profile)
		if text := f.Detail + ": " + f.Advice; f.Verdict != OK && !slices.Contains(advice, text) {
			advice = append(advice, text)
		}
	}
	return advice
}

func (l libraries) provider(p *profile.Profile) Finding {
	f := Finding{Warning, p.Name + " provider", "", "install the package " + p.Package + " (Debian, Ubuntu) or libibverbs (Fedora, RHEL)"}
	if p.Package == "" {
		f.Advice = "no distribution has it yet, so build an rdma-core that does, and add its lib directory to LD_LIBRARY_PATH"
	}
	name := p.Library
	pattern := "lib" + name + "-rdmav*.so"
	file := first(l.dirs, "libibverbs/"+pattern, pattern) // the short listing first
	switch {
	case file == "":
		f.Detail = fmt.Sprintf("found no %s in the usual places, without which libibverbs shows no %s device", pattern, p.Name)
	case first(l.configDirs, name+".driver") == "" && !slices.Contains(l.drivers, name):
		f.Detail = fmt.Sprintf("no %s.driver file tells libibverbs to load %s", name, file)
		f.Advice = "set RDMAV_DRIVERS=" + name
	default:
		f.Verdict, f.Detail, f.Advice = OK, file, ""
	}
	return f
}
