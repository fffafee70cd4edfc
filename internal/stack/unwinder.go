package stack

import (
	"fmt"
	"os"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"sync"
)

const (
	// maxDepth leaves room for maxFrames beyond rdma-core's own.
	maxDepth  = 24
	maxStacks = 4096
)

// calls is a stack as addresses, each inside an instruction, and then zeros.
type calls [maxDepth]uint64

// An Unwinder remembers the code and the stacks of one process image. The zero value
// is ready, and may be used concurrently.
type Unwinder struct {
	mu     sync.Mutex
	code   []mapping // in order of address
	static bool      // libibverbs is not among them
	stacks map[calls]Stack
}

// mapping is a file's executable part.
type mapping struct {
	start, end, offset uint64
	head               uint64 // where the start of the file is mapped
	path               string
	module             *module // once needed
}

// Stack uses up a snapshot, which may be nil, of one of the process's threads. The first
// time that it meets a call it reads files, so no lock that others need should be held.
func (u *Unwinder) Stack(s *Snapshot) Stack {
	if s == nil {
		return nil
	}
	defer snapshots.Put(s)
	u.mu.Lock()
	defer u.mu.Unlock()
	if known, ok := u.stacks[u.walk(s)]; ok {
		return known
	}
	// Something new may be a library that has taken the place of another.
	u.readMaps(s.tid)
	var frames []Frame
	whole, exact := u.walk(s), true
	for _, pc := range whole {
		if m, addr := u.find(s.tid, pc); m != nil {
			more, inTime := m.frames(addr)
			frames, exact = append(frames, more...), exact && inTime
		}
	}
	stack := programFrames(frames, u.static)
	if u.stacks == nil || len(u.stacks) == maxStacks {
		u.stacks = map[calls]Stack{}
	}
	if exact && len(stack) > 0 {
		u.stacks[whole] = stack
	}
	return stack
}

func (u *Unwinder) walk(s *Snapshot) (c calls) {
	r := s.registers
	for i := 0; i < len(c) && r.pc != 0; i++ {
		c[i] = r.pc
		// A return address may belong to the next line, or the next function.
		if r = u.caller(s, r); r.pc != 0 {
			r.pc--
		}
	}
	return c
}

// find returns the file that holds some code, and the code's address in the file's terms.
func (u *Unwinder) find(tid int, pc uint64) (*module, uint64) {
	i := sort.Search(len(u.code), func(i int) bool { return u.code[i].end > pc })
	if i == len(u.code) || pc < u.code[i].start {
		return nil, 0
	}
	m := &u.code[i]
	if m.module == nil {
		m.module = openModule(tid, m)
	}
	return m.module, m.module.address(pc - m.start + m.offset)
}

var mapsLine = regexp.MustCompile(`^(\w+)-(\w+) ..(.). (\w+) \S+ \d+ +(/.*?)( \(deleted\))?\n`)

func (u *Unwinder) readMaps(tid int) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", tid))
	if err != nil || len(text) == 0 {
		return // it has gone, and what we knew is the best there is
	}
	hex := func(s string) uint64 {
		n, _ := strconv.ParseUint(s, 16, 64)
		return n
	}
	u.code, u.static = u.code[:0], !strings.Contains(string(text), "/libibverbs.so")
	var head uint64
	for line := range strings.Lines(string(text)) {
		f := mapsLine.FindStringSubmatch(line)
		if f == nil {
			continue
		}
		m := mapping{start: hex(f[1]), end: hex(f[2]), offset: hex(f[4])}
		if m.offset == 0 {
			head = m.start
		}
		if f[3] == "x" {
			m.head, m.path = head, strings.Clone(f[5])
			u.code = append(u.code, m)
		}
	}
}
