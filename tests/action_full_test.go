//go:build full

package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const (
	vendored = "third_party/gsiwd"
	git      = "git -c user.name=test -c user.email=test@example.com -c protocol.file.allow=always "
)

// userProject returns a Go project of version 7.7.7, with a copy of this one inside.
func userProject(t *testing.T) string {
	project := t.TempDir()
	runTool(t, project, []string{"CLONE=" + cloneRepository(t)}, "sh", "-ec", `
		printf 'module example.com/app\ngo 1.21\n' >go.mod
		git -C "$CLONE" archive --prefix=`+vendored+`/ HEAD | tar -x
		git init -q && git add . && `+git+`commit -qm app && git tag v7.7.7`)
	return project
}

// A job imitates one on a GitHub runner.
type job struct {
	t               *testing.T
	workspace, temp string
}

func newJob(t *testing.T, workspace string) job { return job{t, workspace, t.TempDir()} }

// action runs the action's script as a step, with the job's own variables env.
func (j job) action(env ...string) (output string, err error) {
	runner := []string{"RUNNER_TEMP=" + j.temp, "GITHUB_WORKSPACE=" + j.workspace, "GSIWD_SERVE=false", "GSIWD_FLAGS=", "GSIWD_ANNOTATIONS=true"}
	for _, file := range []string{"GITHUB_PATH", "GITHUB_ENV", "GITHUB_OUTPUT"} {
		runner = append(runner, file+"="+filepath.Join(j.temp, file))
	}
	return tryTool(j.workspace, append(runner, env...), filepath.Join(j.workspace, vendored, "packaging/action"))
}

// use runs the action, which must succeed.
func (j job) use(env ...string) {
	j.t.Helper()
	output, err := j.action(env...)
	if outputs := j.exported("GITHUB_OUTPUT"); len(outputs) > 0 {
		if pid, err := strconv.Atoi(strings.TrimPrefix(outputs[len(outputs)-1], "pid=")); err == nil {
			j.t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGTERM) })
		}
	}
	if err != nil {
		j.t.Fatalf("%v\n%s", err, output)
	}
}

func (j job) exported(file string) []string {
	text, _ := os.ReadFile(filepath.Join(j.temp, file)) // a step need not write it
	return strings.Fields(string(text))
}

// step runs a later step, which sees what the action has exported.
func (j job) step(script string) (output string) {
	j.t.Helper()
	path := os.Getenv("PATH")
	for _, dir := range j.exported("GITHUB_PATH") {
		path = dir + ":" + path
	}
	return runTool(j.t, j.workspace, append(j.exported("GITHUB_ENV"), "PATH="+path), "sh", "-ec", script)
}

func TestFullActionLeavesADaemonForLaterSteps(t *testing.T) {
	j := newJob(t, userProject(t))
	j.use("GSIWD_SERVE=true", "GSIWD_FLAGS=--device rxe\n--device siw")
	j.step(`gsiwd run --attach "$GSIWD_SOCKET" -- ibv_devinfo -d siw0`)

	j.use("GSIWD_SERVE=True", "GSIWD_FLAGS=--device rxe,name=second")
	j.step(`gsiwd run --attach "$GSIWD_SOCKET" -- ibv_devinfo -d second`)
}

func TestFullActionAnnotatesFindings(t *testing.T) {
	const build = "cc -g -pthread -o misuse " + vendored + "/tests/c/misuse.c -lrdmacm -libverbs; "
	const run = "! gsiwd run --check -- ./misuse send-buffer-reused"
	j := newJob(t, userProject(t))
	j.use()
	want := regexp.MustCompile(`(?m)^::error title=gsiwd%3A buffer-changed,file=` + vendored + `/tests/c/misuse[\w/.]+,line=\d+::`)
	if got := j.step(build + run); !want.MatchString(got) {
		t.Errorf("nothing matches %v in\n%s", want, got)
	}
	j.use("GSIWD_ANNOTATIONS=false")
	if got := j.step(run); strings.Contains(got, "::error") {
		t.Errorf("annotations are off, and yet:\n%s", got)
	}
}

func TestFullActionIgnoresTheSettingsOfTheJob(t *testing.T) {
	project, goenv := userProject(t), filepath.Join(t.TempDir(), "env")
	runTool(t, project, []string{"GOENV=" + goenv}, "sh", "-ec", `
		cp "$(GOENV= go env GOENV)" "$GOENV" || true
		go env -w GOFLAGS=-mod=vendor GOOS=windows GOTOOLCHAIN=go1.21.0
		printf 'go 1.21\nuse .\n' >go.work
		echo '$(error the job has a makefile of its own)' >job.mk`)
	for name, env := range map[string]string{
		"go.work":   "",
		"GOWORK":    "GOWORK=" + project + "/go.work",
		"GOFLAGS":   "GOFLAGS=-mod=vendor",
		"go env -w": "GOENV=" + goenv,
		"target":    "GOOS=darwin GOARCH=riscv64 CGO_ENABLED=1 CC=false",
		"toolchain": "GOTOOLCHAIN=go1.21.0 GO111MODULE=off GOEXPERIMENT=unknown GOROOT=/nowhere",
		"make":      "VERSION=7.7.7 GO=false DESTDIR=" + project + "/stage MAKEFLAGS=-n MAKEFILES=" + project + "/job.mk",
		"git":       "GIT_DIR=" + project + "/.git",
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, project)
			j.use(strings.Fields(env)...)
			j.step(`gsiwd run -- ibv_devinfo -d rxe0`)
			if got := j.step("gsiwd --version"); !strings.HasPrefix(got, "gsiwd version 0.0.0\n") {
				t.Errorf("a copy calls itself %q", got)
			}
		})
	}
	if left := runTool(t, project, nil, "git", "status", "--porcelain", "--ignored", vendored); left != "" {
		t.Errorf("the action wrote in the job's tree:\n%s", left)
	}
}

func TestFullActionSaysWhatIsWrong(t *testing.T) {
	project, noGo, oldGo := userProject(t), t.TempDir(), t.TempDir()
	for _, tool := range []string{"dirname", "uname"} {
		path, _ := exec.LookPath(tool)
		runTool(t, noGo, nil, "ln", "-s", path)
	}
	runTool(t, oldGo, nil, "sh", "-c", `printf '#!/bin/sh\n[ $1 != version ] || echo go version go1.19.8 linux/amd64\n' >go; chmod +x go`)
	for _, c := range []struct{ name, env, want string }{
		{"no Go", "PATH=" + noGo, `^::error .*no go on the PATH.*actions/setup-go`},
		{"old Go", "PATH=" + oldGo + ":" + noGo, `^::error .*go1\.19\.8.*1\.21 or later.*actions/setup-go`},
		{"serve", "GSIWD_SERVE=yes", `^::error .*serve must be true or false`},
		{"flags", "GSIWD_SERVE=true GSIWD_FLAGS=--bogus", `unknown flag: --bogus`},
		{"the job's proxy", "GOPROXY=off GOMODCACHE=" + t.TempDir(), `GOPROXY=off`},
	} {
		t.Run(c.name, func(t *testing.T) {
			output, err := newJob(t, project).action(strings.Fields(c.env)...)
			if err == nil || !regexp.MustCompile(c.want).MatchString(output) {
				t.Errorf("the action ended with %v, and printed nothing that matches %q:\n%s", err, c.want, output)
			}
		})
	}
}

func TestFullVersionIsOurOwn(t *testing.T) {
	project, clone := userProject(t), cloneRepository(t)
	runTool(t, project, []string{"CLONE=" + clone}, "sh", "-ec", `
		printf 'go 1.21\nuse .\n' >go.work
		(cd "$CLONE" && `+git+`commit -q --allow-empty -m release && git tag v1.2.3)
		`+git+`submodule -q add "$CLONE" submodule`)
	for dir, want := range map[string]string{vendored: "0.0.0", "submodule": "1.2.3"} {
		got := runTool(t, filepath.Join(project, dir), nil, "sh", "-ec", "make >/dev/null && bin/gsiwd --version")
		if !strings.HasPrefix(got, "gsiwd version "+want+"\n") {
			t.Errorf("make in %s builds %q, want version %s", dir, got, want)
		}
	}
}

// The commands and the program are those of docs/install.md.
func TestFullGoModuleImportsUs(t *testing.T) {
	project, page := userProject(t), readPage(t, "../docs/install.md")
	_, section, _ := strings.Cut(page, "## In a Go program")
	program := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(section)[1]
	if err := os.WriteFile(filepath.Join(project, "main.go"), []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := runTool(t, project, nil, "sh", "-ec", shellBlock.FindStringSubmatch(section)[1]); !strings.Contains(got, "a NIC at ") {
		t.Errorf("the example printed %q", got)
	}
}
