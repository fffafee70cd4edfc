package intercept_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// command is what testdata/probe.c writes to a file of the fake kernel.
type command struct{ Op, Arg, Addr, Len uint64 }

// The operations, which probe.c lists too. The result is that of the write.
const (
	opCount     = iota // count this command
	opOpenFiles        // say how many files are open
	opRegister         // remember the caller's process, and Addr
	opStore            // write "DMA" there
	opCheck            // CheckRange, for writing if Arg is set
	opNewPipe          // install a pipe that holds "event"
	opIsPipe           // say whether descriptor Arg is that pipe
	opStall            // wait for opResume
	opResume
	opPost     // queue an event on this file
	opGetEvent // take one, and return its number
	opLine     // say from which line the caller's innermost function was called
	opWatch    // write "DMA" at Addr once a sample finds the caller at line Arg
)

// fakeKernel has an arena-backed node, uverbs0, and a pipe-backed one, rdma_cm.
type fakeKernel struct {
	root   string
	resume chan struct{}

	mu        sync.Mutex
	count     int
	openFiles int
	process   uapi.Process
	addr      uint64
	pipe      *uapi.Pipe
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func newFakeKernel(root string) *fakeKernel {
	const pci = "sys/devices/pci0e00:00/0e00:00:01.0"
	for name, content := range map[string]string{
		"dev/infiniband/uverbs0":                           "231:192\n",
		"dev/infiniband/rdma_cm":                           "10:260\n",
		"sys/devices/virtual/infiniband/fake0/node_type":   "1: CA\n",
		"sys/devices/virtual/infiniband/fake0/counters/rx": "stale\n",
		"sys/devices/virtual/infiniband/fake0/subsystem":   "-> ../../../../class/infiniband",
		"sys/devices/virtual/infiniband/fake0/outside":     "-> ../../../../kernel",
		"sys/devices/virtual/infiniband/fake0/loop":        "-> loop",
		"sys/class/infiniband/fake0":                       "-> ../../devices/virtual/infiniband/fake0",
		"sys/class/infiniband/fake1":                       "-> ../../devices/pci0e00:00/0e00:00:01.0/infiniband/fake1",
		pci + "/infiniband/fake1/device":                   "-> ../../../0e00:00:01.0",
		pci + "/vendor":                                    "0x19e5\n",
	} {
		name = filepath.Join(root, name)
		check(os.MkdirAll(filepath.Dir(name), 0o755))
		if link, ok := strings.CutPrefix(content, "-> "); ok {
			check(os.Symlink(link, name))
		} else {
			check(os.WriteFile(name, []byte(content), 0o644))
		}
	}
	return &fakeKernel{root: root, resume: make(chan struct{})}
}

func (k *fakeKernel) Root() string { return k.root }

func (k *fakeKernel) Refresh(path string) {
	check(os.WriteFile(filepath.Join(k.root, strings.TrimSuffix(path, "/rx"), "rx"), []byte("fresh\n"), 0o644))
}

// Netlink sends a request back as many times as its sequence number says.
func (k *fakeKernel) Netlink(_ uapi.Caller, request []byte) (replies [][]byte) {
	for range binary.NativeEndian.Uint32(request[8:]) {
		replies = append(replies, bytes.Clone(request))
	}
	return replies
}

func (k *fakeKernel) Open(_ uapi.Caller, name string) (uapi.File, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.openFiles++
	if name == "rdma_cm" {
		return &fakeFile{fakeKernel: k, ready: must(uapi.NewPipe())}, nil
	}
	f := &fakeFile{fakeKernel: k, arena: must(uapi.NewArena(name))}
	f.page = must(f.arena.AllocAt(0, 1))
	copy(f.page.Bytes, "ring")
	return f, nil
}

type fakeFile struct {
	*fakeKernel
	arena *uapi.Arena
	page  *uapi.Region

	ready         *uapi.Pipe
	posted, taken int
}

func (f *fakeFile) Backing() uapi.Backing {
	if f.ready != nil {
		return f.ready
	}
	return f.arena
}

func (f *fakeFile) Release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.openFiles--
	if f.ready != nil {
		f.ready.Close()
	} else {
		f.page.Free()
		f.arena.Close()
	}
}

// Ioctl runs the command at addr, and stores the result over its start.
func (f *fakeFile) Ioctl(c uapi.Caller, addr uint64) error {
	data := make([]byte, binary.Size(command{}))
	if _, err := c.Process().Read([]verbs.Segment{{Addr: addr, Data: data}}); err != nil {
		return err
	}
	n, err := f.Write(c, data)
	if err == nil {
		_, err = c.Process().Write([]verbs.Segment{{Addr: addr, Data: binary.NativeEndian.AppendUint64(nil, uint64(n))}})
	}
	return err
}

func (f *fakeFile) Write(c uapi.Caller, data []byte) (int, error) {
	var cmd command
	if _, err := binary.Decode(data, binary.NativeEndian, &cmd); err != nil {
		return 0, unix.EINVAL
	}
	switch cmd.Op {
	case opStall:
		<-f.resume
		return 0, nil
	case opResume:
		f.resume <- struct{}{}
		return 0, nil
	case opLine:
		return c.Stack()[1].Line, nil
	case opWatch:
		go func(sample func() stack.Stack, p uapi.Process) {
			for s := sample(); len(s) == 0 || s[0].Line != int(cmd.Arg); s = sample() {
				time.Sleep(time.Millisecond)
			}
			must(p.Write([]verbs.Segment{{Addr: cmd.Addr, Data: []byte("DMA")}}))
		}(c.Sampler(), c.Process())
		return 0, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.run(c, cmd)
}

func (f *fakeFile) run(c uapi.Caller, cmd command) (int, error) {
	switch cmd.Op {
	case opCount:
		f.count++
		return f.count, nil
	case opOpenFiles:
		return f.openFiles, nil
	case opRegister:
		f.process, f.addr = c.Process(), cmd.Addr
		return f.process.PID(), nil
	case opStore:
		return f.process.Write([]verbs.Segment{{Addr: f.addr, Data: []byte("DMA")}})
	case opCheck:
		return 0, c.Process().CheckRange(cmd.Addr, cmd.Len, cmd.Arg != 0)
	case opNewPipe:
		f.pipe = must(uapi.NewPipe())
		fd, err := c.Install(f.pipe)
		if err == nil {
			err = f.pipe.Send([]byte("event"))
		}
		return fd, err
	case opIsPipe:
		id, err := c.Identify(int(cmd.Arg))
		if id == f.pipe.ID() {
			return 1, nil
		}
		return 0, err
	case opPost:
		f.posted++
		f.ready.SetReady(true)
		return 0, nil
	case opGetEvent:
		if f.taken == f.posted {
			return 0, uapi.ErrWouldBlock
		}
		f.taken++
		f.ready.SetReady(f.taken < f.posted)
		c.IfLost(func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.taken--
			f.ready.SetReady(true)
		})
		return f.taken, nil
	}
	return 0, unix.EOPNOTSUPP
}
