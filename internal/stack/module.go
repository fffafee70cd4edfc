package stack

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"golang.org/x/sys/unix"
)

const (
	// patience is how long a thread waits for a file to be understood.
	patience = 2 * time.Second

	maxModules  = 64
	maxSections = 256
	// maxBytes bounds what is read of one file, after decompression.
	maxBytes = 512 << 20
)

// A module is what has been read of an executable or library. Parts that the file lacks are empty.
type module struct {
	path string
	late atomic.Bool // some work on it has outlasted our patience

	mu       sync.Mutex // held for any work on what follows
	budget   int64
	tables   frame.FrameDescriptionEntries
	symbols  []elf.Sym64
	names    []byte
	dwarf    *dwarf.Data
	segments atomic.Pointer[[]elf.ProgHeader]

	rules  cache[rule]
	places cache[[]Frame]
}

// moduleID tells files apart. A rebuilt program may have the inode of the old one.
type moduleID struct {
	path         string
	device, node uint64
	changed      unix.Timespec
}

// modules are shared by all processes, since most have the same libraries.
var modules struct {
	sync.Mutex
	byID map[moduleID]*module
}

// openModule returns the module of a mapping. It knows only its path, if the file is gone.
func openModule(tid int, code *mapping) *module {
	m := &module{path: code.path, budget: maxBytes}
	found, _ := guarded(m, func() *module {
		file, id := openMapped(tid, code.path, code.head)
		if file == nil {
			return nil
		}
		defer func() { _ = file.Close() }()
		known := share(id, m)
		if known == m {
			m.load(file, fmt.Sprintf("/proc/%d/root", tid))
		}
		return known
	})
	if found == nil {
		return m
	}
	if found.segments.Load() == nil {
		guarded(found, func() bool { return true }) // another thread is loading it
	}
	return found
}

// share returns the module that has an id, which is m if none had it.
func share(id moduleID, m *module) *module {
	modules.Lock()
	defer modules.Unlock()
	if modules.byID[id] == nil {
		if modules.byID == nil || len(modules.byID) == maxModules {
			modules.byID = map[moduleID]*module{}
		}
		modules.byID[id] = m
	}
	return modules.byID[id]
}

// openMapped opens the file that a thread has mapped at head. Its path may since have
// been given to another, so it must begin as the mapping does, with the same build id.
func openMapped(tid int, path string, head uint64) (*os.File, moduleID) {
	mapped := make([]byte, 1024)
	mapped = mapped[:peek(tid, head, mapped)]
	for _, name := range []string{"root" + path, "exe"} {
		file, st := openRegular(fmt.Sprintf("/proc/%d/%s", tid, name))
		if file == nil {
			continue
		}
		stored := make([]byte, len(mapped))
		if _, err := file.ReadAt(stored, 0); err == nil && len(mapped) > 0 && bytes.Equal(stored, mapped) {
			return file, moduleID{path, st.Dev, st.Ino, st.Mtim}
		}
		_ = file.Close()
	}
	return nil, moduleID{}
}

// openRegular opens nothing but a regular file: to open a FIFO or a device has effects.
func openRegular(path string) (file *os.File, st unix.Stat_t) {
	if unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
		file, _ = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	}
	return file, st
}

// guarded does some work on a module. The parsers are not made for damaged files, so it
// returns the zero value if the work panics, and also if it is not done in time.
func guarded[T any](m *module, work func() T) (result T, inTime bool) {
	if m.late.Load() {
		return result, false
	}
	done := make(chan T, 1)
	var finished atomic.Bool
	go func() {
		var result T
		m.mu.Lock()
		defer func() {
			_ = recover()
			finished.Store(true)
			m.late.Store(false)
			m.mu.Unlock()
			done <- result
		}()
		result = work()
	}()
	select {
	case result = <-done:
		return result, true
	case <-time.After(patience):
		m.late.Store(true)
		if finished.Load() {
			m.late.Store(false)
		}
		return result, false
	}
}

// A cache holds answers by address.
type cache[T any] struct{ sync.Map }

// remember is guarded, for work that need be done only once for an address.
func remember[T any](m *module, c *cache[T], addr uint64, work func() T) (result T, inTime bool) {
	if known, ok := c.Load(addr); ok {
		return known.(T), true
	}
	if result, inTime = guarded(m, work); inTime {
		c.Store(addr, result)
	}
	return result, inTime
}

// address turns an offset in the file into the address that its tables use.
func (m *module) address(offset uint64) uint64 {
	if segments := m.segments.Load(); segments != nil {
		for _, s := range *segments {
			if s.Type == elf.PT_LOAD && offset-s.Off < s.Filesz {
				return offset - s.Off + s.Vaddr
			}
		}
	}
	return offset
}

// load reads a file, and its separate debug information if that is installed under root.
func (m *module) load(file io.ReaderAt, root string) {
	var segments []elf.ProgHeader
	f := parseELF(file)
	if f != nil {
		for _, p := range f.Progs {
			segments = append(segments, p.ProgHeader)
		}
	}
	m.segments.Store(&segments)
	if f == nil {
		return
	}
	if s := f.Section(".eh_frame"); s != nil {
		tables, _ := frame.Parse(m.read(s), f.ByteOrder, 0, 8, s.Addr)
		m.tables = tables.Append(nil) // which sorts them
	}
	if isSystem(m.path) {
		return // its frames are never shown
	}
	const noteHeader = 16
	if note := m.read(f.Section(".note.gnu.build-id")); f.Section(".debug_info") == nil && len(note) > noteHeader {
		id := note[noteHeader:]
		if file, _ := openRegular(fmt.Sprintf("%s/usr/lib/debug/.build-id/%x/%x.debug", root, id[:1], id[1:])); file != nil {
			defer func() { _ = file.Close() }()
			if separate := parseELF(file); separate != nil {
				f = separate
			}
		}
	}
	m.loadSymbols(f)
	m.loadDWARF(f)
}

// parseELF first bounds the sections' names, of which debug/elf makes a copy each.
func parseELF(file io.ReaderAt) *elf.File {
	var head elf.Header64
	var names elf.Section64
	read := func(at uint64, v any) bool {
		return binary.Read(io.NewSectionReader(file, int64(at), pageSize), binary.NativeEndian, v) == nil
	}
	if !read(0, &head) || elf.Class(head.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || head.Shnum == 0 || head.Shnum > maxSections ||
		!read(head.Shoff+uint64(head.Shstrndx)*uint64(head.Shentsize), &names) || names.Size > maxSections*maxName || names.Flags != 0 {
		return nil
	}
	f, _ := elf.NewFile(file)
	return f
}

// read returns the content of a section, or nil if there is none or no room for it.
func (m *module) read(s *elf.Section) []byte {
	if s == nil || s.Size > uint64(m.budget) {
		return nil
	}
	m.budget -= int64(s.Size)
	data := make([]byte, s.Size)
	if _, err := io.ReadFull(s.Open(), data); err != nil {
		return nil
	}
	return data
}
