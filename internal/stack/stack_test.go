package stack

import (
	"bytes"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func compile(t testing.TB, flags string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "subject")
	if out, err := exec.Command("cc", append(strings.Fields(flags), "-o", program, "testdata/subject.c")...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// start returns the pid of the subject, once that is about to wait.
func start(t testing.TB, argv ...string) int {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	must(0, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	must(out.Read(make([]byte, 1)))
	return cmd.Process.Pid
}

func sleeping(pid int) *Snapshot {
	for !bytes.HasPrefix(must(os.ReadFile(fmt.Sprintf("/proc/%d/syscall", pid))), fmt.Append(nil, unix.SYS_READ, " ")) {
		time.Sleep(time.Millisecond)
	}
	return Trapped(pid)
}

// checkLines compares a stack with the marks in the subject's source.
func checkLines(t *testing.T, got Stack) {
	t.Helper()
	source := string(must(os.ReadFile("testdata/subject.c")))
	var want []string
	for _, function := range []string{"inlined", "wait_here", "grow", "main"} {
		before, _, _ := strings.Cut(source, "/* "+function+" */")
		want = append(want, fmt.Sprintf("%s, subject.c:%d", function, strings.Count(before, "\n")+1))
	}
	if fmt.Sprint([]Frame(got)) != fmt.Sprint(want) {
		t.Fatalf("got %v, want %v", []Frame(got), want)
	}
	if path := must(filepath.Abs("testdata/subject.c")); got[0].File != path {
		t.Errorf("the file is %s, want %s", got[0].File, path)
	}
}

func TestLines(t *testing.T) {
	for _, flags := range []string{"-O0", "-O2", "-O2 -no-pie -gdwarf-4", "-O1 -gz -ffunction-sections"} {
		t.Run(flags, func(t *testing.T) {
			checkLines(t, new(Unwinder).Stack(sleeping(start(t, compile(t, "-g "+flags)))))
		})
	}
}

func TestSpinningThread(t *testing.T) {
	pid := start(t, compile(t, "-g -O2"), "spin")
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for Asleep(pid) != nil {
		time.Sleep(time.Millisecond)
	}
	must(0, unix.PtraceSeize(pid))
	var got Stack
	// It may still be on its way from write to the loop.
	for try := 0; try == 0 || try < 100 && got.String() != "inlined, subject.c:15"; try++ {
		time.Sleep(time.Millisecond)
		must(0, unix.PtraceInterrupt(pid))
		must(unix.Wait4(pid, nil, unix.WALL, nil))
		s := Stopped(pid)
		must(0, unix.PtraceCont(pid, 0))
		got = new(Unwinder).Stack(s)
	}
	checkLines(t, got)
}

func TestWithoutDebugInformation(t *testing.T) {
	for flags, want := range map[string][]string{
		"-O2":              {"wait_here", "grow", "main"},
		"-O2 -s -rdynamic": {"wait_here", "grow", "main"},
		"-O2 -s":           {"", "", "", ""}, // the last is _start
	} {
		var got []string
		for _, f := range new(Unwinder).Stack(sleeping(start(t, compile(t, flags)))) {
			if got = append(got, f.Function); !strings.Contains(f.String(), "subject+0x") {
				t.Errorf("%s: a frame reads %q", flags, f)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
}

func TestProgramWasReplaced(t *testing.T) {
	program, other := compile(t, "-g -O2"), compile(t, "-g -O0")
	for _, replace := range []func(string) error{
		func(path string) error { return nil },
		func(path string) error { return unix.Mkfifo(path, 0o600) },
		func(path string) error { return os.Link(other, path) },
	} {
		path := filepath.Join(t.TempDir(), "a program")
		must(0, os.Link(program, path))
		pid := start(t, path)
		must(0, os.Remove(path))
		must(0, replace(path))
		checkLines(t, new(Unwinder).Stack(sleeping(pid)))
	}
}

func TestThreadHasGone(t *testing.T) {
	if got := new(Unwinder).Stack(Trapped(1 << 30)); got != nil {
		t.Errorf("got %v", got)
	}
}

// Linux runs a program whatever its section headers, tables and DWARF hold.
func TestDamagedPrograms(t *testing.T) {
	program := compile(t, "-g -O2")
	whole, f := must(os.ReadFile(program)), must(elf.Open(program))
	last := f.Sections[len(f.Sections)-1]
	spans := [][2]uint64{{last.Offset, uint64(len(whole)) - last.Offset}}
	for _, s := range f.Sections {
		if s.Name == ".eh_frame" || s.Name == ".symtab" || strings.HasPrefix(s.Name, ".debug_") {
			spans = append(spans, [2]uint64{s.Offset, s.Size})
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 10 * len(spans) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			damaged, span := slices.Clone(whole), spans[i%len(spans)]
			for range 1 + random.IntN(20) {
				damaged[span[0]+random.Uint64N(span[1])] = byte(random.Uint32())
			}
			path := filepath.Join(t.TempDir(), "damaged")
			must(0, os.WriteFile(path, damaged, 0o700))
			if got := new(Unwinder).Stack(sleeping(start(t, path))); len(got) == 0 || got[0].Module != path {
				t.Errorf("got %v, want at least the program's name", got)
			}
		})
	}
}

func TestWorkThatStallsOrPanics(t *testing.T) {
	m, release := new(module), make(chan int)
	if got, inTime := guarded(m, func() int { panic("damaged") }); got != 0 || !inTime {
		t.Errorf("a panic gives %d, %v", got, inTime)
	}
	if _, inTime := guarded(m, func() int { return <-release }); inTime || !m.late.Load() {
		t.Error("stalled work was in time")
	}
	close(release)
	for got := 0; got != 1; runtime.Gosched() {
		got, _ = guarded(m, func() int { return 1 })
	}
}

func TestProgramFrames(t *testing.T) {
	app := func(function, file string) Frame { return Frame{Function: function, File: file, Module: "/app"} }
	libc, own := Frame{Module: "/lib/libc.so.6"}, Stack{app("ibv_helper", "/src/a.c"), app("main", "/src/a.c")}
	for _, inner := range [][]Frame{
		{libc},
		{libc, app("__interceptor_write", ""), {Module: "/lib/libibverbs/librxe-rdmav34.so"}},
		{{Module: "/lib/libmlx5.so.1.24.44.0"}, app("ibv_post_send", "/usr/include/infiniband/verbs.h")},
	} {
		if got := programFrames(slices.Concat(inner, own, []Frame{libc, app("_start", "")}), false); !slices.Equal(got, own) {
			t.Errorf("inside %v: got %v", inner, []Frame(got))
		}
	}
	if got := programFrames([]Frame{app("ioctl", ""), app("__ibv_alloc_pd_1_1", ""), own[1]}, true); !slices.Equal(got, own[1:]) {
		t.Errorf("a static program: got %v", []Frame(got))
	}
}

func TestNames(t *testing.T) {
	if got := readable("_ZN4gloo4PairIiE4sendEPv.cold"); got != "gloo::Pair::send" {
		t.Errorf("got %q", got)
	}
	if got := (Frame{Function: "a\x1b[2J\n", File: "/ü\xff.c", Line: 1}).String(); got != `a\x1b[2J\n, ü\xff.c:1` {
		t.Errorf("got %q", got)
	}
}

func BenchmarkKnownStack(b *testing.B) {
	var u Unwinder
	pid := start(b, compile(b, "-g -O2"))
	u.Stack(sleeping(pid))
	for b.Loop() {
		u.Stack(Trapped(pid))
	}
}
