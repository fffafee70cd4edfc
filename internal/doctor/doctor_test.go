package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gsiw/internal/profile"
)

func TestLibraries(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"libibverbs.so.1", "librxe-rdmav34.so", "rxe.driver", "libsiw-rdmav34.so", "libhns-rdmav34.so"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	l := libraries{dirs: []string{dir}, configDirs: []string{dir}, drivers: []string{"hns"}}
	for _, c := range []struct {
		profiles, want string
		healthy        bool
	}{
		{"rxe", "warn  librdmacm", true},
		{"hns", "ok    hns provider", true},
		{"rxe siw", "To mend: set RDMAV_DRIVERS=siw.", true},
		{"rxe qedr", "To mend: install the package ibverbs-providers", true},
		{"qedr", "FAIL  qedr provider", false},
	} {
		var profiles []*profile.Profile
		for name := range strings.FieldsSeq(c.profiles) {
			profiles = append(profiles, &profile.Profile{Name: name, Library: name, Package: "ibverbs-providers"})
		}
		var out strings.Builder
		healthy, err := Print(&out, l.examine(profiles))
		if err != nil || healthy != c.healthy || !strings.Contains(out.String(), c.want) {
			t.Errorf("%+v: healthy = %v, %v\n%s", c, healthy, err, &out)
		}
	}
}
