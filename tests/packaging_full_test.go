//go:build full

package tests

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"gsiw/tests/internal/harness"
)

// tryTool runs a tool of the build as the test's own user.
func tryTool(dir string, env []string, argv ...string) (output string, err error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// runTool is tryTool for a tool that must succeed.
func runTool(t *testing.T, dir string, env []string, argv ...string) (output string) {
	t.Helper()
	output, err := tryTool(dir, env, argv...)
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, output)
	}
	return output
}

// cloneRepository clones the last commit through a URL, as a user would.
func cloneRepository(t *testing.T) string {
	root, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	clone := t.TempDir()
	runTool(t, clone, nil, "git", "clone", "--quiet", "file://"+root, ".")
	return clone
}

// pingPongWith runs the README's first command on an installed gsiwd.
func pingPongWith(s *harness.Sandbox, gsiwd string) {
	const job = `ibv_rc_pingpong -g 1 -c -n 50 & until ss -Hltn sport = :18515 | grep -q .; do sleep 0.05; done
		ibv_rc_pingpong -g 1 -c -n 50 localhost && wait $!`
	s.Exec(gsiwd, "run", "--", "sh", "-c", job).OK().Contains("50 iters")
}

func TestFullPackagesRunTheMainJob(t *testing.T) {
	s, clone := harness.New(t), cloneRepository(t)
	runTool(t, clone, nil, "make", "dist", "install", "VERSION=1.2.3", "DIST="+s.Dir, "PREFIX="+s.Path("prefix"))
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		name := "gsiwd-1.2.3-linux-" + arch
		runTool(t, s.Dir, nil, "tar", "-xf", name+".tar.gz")
		runTool(t, s.Dir, nil, "dpkg-deb", "-x", "gsiwd_1.2.3_"+arch+".deb", arch)
		for _, binary := range []string{name + "/bin/gsiwd", arch + "/usr/bin/gsiwd"} {
			checkStatic(t, s.Path(binary), machine)
		}
	}
	for _, prefix := range []string{"prefix", runtime.GOARCH + "/usr", "gsiwd-1.2.3-linux-" + runtime.GOARCH} {
		gsiwd := s.Path(prefix + "/bin/gsiwd")
		s.Exec(gsiwd, "--version").OK().Contains("gsiwd version 1.2.3")
		s.Exec("bash", "-c", ". "+prefix+"/share/bash-completion/completions/gsiwd && complete -p gsiwd").OK()
		s.Exec("cat", prefix+"/share/systemd/user/gsiwd.service").OK().Matches(`^ExecStart=/.*/bin/gsiwd serve`)
		pingPongWith(s, gsiwd)
	}
}

func checkStatic(t *testing.T, path string, machine elf.Machine) {
	f, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	if f.Machine != machine || f.Section(".interp") != nil {
		t.Errorf("%s is not a static binary for %v", path, machine)
	}
}
