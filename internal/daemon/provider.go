package daemon

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"gsiw/internal/spec"
)

// systemLibraries are the places where distributions, and `make install`, put libraries.
var systemLibraries = []string{"/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib*"}

// MissingProviders returns advice for each profile whose provider library is
// nowhere that command would load it from. That is no error, since a program
// may bring its own.
func MissingProviders(devices []spec.Device, command string) (advice []string) {
	dirs := slices.Concat(systemLibraries, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")))
	if path, err := exec.LookPath(command); err == nil {
		dirs = append(dirs, filepath.Join(filepath.Dir(path), "..", "lib"))
	}
	for _, d := range devices {
		if text := providerAdvice(d.Card.Library, d.Card.Package, dirs); text != "" && !slices.Contains(advice, text) {
			advice = append(advice, text)
		}
	}
	return advice
}

func providerAdvice(provider, pkg string, dirs []string) string {
	library := "lib" + provider + "-rdmav*.so"
	for _, dir := range dirs {
		for _, pattern := range []string{filepath.Join(dir, "libibverbs", library), filepath.Join(dir, library)} {
			if found, _ := filepath.Glob(pattern); len(found) > 0 {
				return ""
			}
		}
	}
	remedy := "no distribution has it yet, so build an rdma-core that does, and add its lib directory to LD_LIBRARY_PATH"
	if pkg != "" {
		remedy = "install the package " + pkg + " (Debian, Ubuntu) or libibverbs (Fedora, RHEL)"
	}
	return fmt.Sprintf("found no %s, without which libibverbs shows no %s device: %s", library, provider, remedy)
}
