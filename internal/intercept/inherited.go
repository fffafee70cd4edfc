package intercept

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/launcher"
	"gsiw/internal/procmem"
)

// FirstSignals returns the signal state that this process was started with.
//
// Go's runtime replaces much of that, and has no call that tells it. So we read
// the runtime's record as a debugger would. If that fails, the result has what
// the runtime left alone.
func FirstSignals() (first launcher.Inherited, err error) {
	var now unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, nil, &now) // fails only for a bad argument
	first.Blocked = now.Val[0]
	var handlers [launcher.LastSignal + 1]uintptr
	err = readVariables(map[string][]byte{"runtime.fwdSig": bytesOf(&handlers), "runtime.initSigmask": bytesOf(&first.Blocked)})
	for sig := unix.Signal(1); sig <= launcher.LastSignal; sig++ {
		if handlers[sig] == launcher.Ignore.Handler || launcher.Sigaction(sig, nil).Handler == launcher.Ignore.Handler {
			first.Ignored |= 1 << (sig - 1)
		}
	}
	return first, err
}

// readVariables fills buffers from this process's variables of the same names and sizes.
func readVariables(buffers map[string][]byte) error {
	const atEntry = 9 // AT_ENTRY
	exe, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = exe.Close() }()
	file, err := elf.NewFile(exe)
	if err != nil {
		return err
	}
	table := file.SectionByType(elf.SHT_SYMTAB)
	if table == nil {
		return errors.New("the executable has no symbol table")
	}
	// File.Symbols would double the time that a run takes to start.
	size, _ := exe.Seek(0, unix.SEEK_END)
	image, err := unix.Mmap(int(exe.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(image) }()
	var moved uint64 // by which a position-independent executable has
	auxv, _ := unix.Auxv()
	for _, entry := range auxv {
		if entry[0] == atEntry {
			moved = uint64(entry[1]) - file.Entry
		}
	}
	symbols := unsafe.Slice((*elf.Sym64)(unsafe.Pointer(&image[table.Offset])), table.Size/elf.Sym64Size)
	names := image[file.Sections[table.Link].Offset:]
wanted:
	for name, buffer := range buffers {
		text := []byte(name + "\x00")
		for _, s := range symbols {
			if s.Size == uint64(len(buffer)) && elf.ST_TYPE(s.Info) == elf.STT_OBJECT && bytes.HasPrefix(names[s.Name:], text) {
				if err := procmem.Peek(os.Getpid(), s.Value+moved, buffer); err != nil {
					return err
				}
				continue wanted
			}
		}
		return errors.New("the executable has no " + name)
	}
	return nil
}
