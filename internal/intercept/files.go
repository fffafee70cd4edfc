package intercept

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// maxArenas bounds the open uverbs files of one tree, each of which has a
// thread waiting for its last close.
const maxArenas = 1024

// openFile is a device node that some program holds open.
type openFile struct {
	uapi.File
	id     uapi.FileID
	opener *procmem.Process
	server *server     // of the opener
	node   unix.Stat_t // what fstat shows
	isPipe bool
	// own is our description of the backing: a pipe's write end, or the one on
	// which we wait for an arena's lock.
	own int

	mu       sync.RWMutex // held for reading while File or own is in use
	released bool
}

// fileTable finds open files by identity, and releases each when the programs
// have let go of it, whether by close, exec, exit or munmap.
//
// A pipe's write end reports the loss of its last reader. Each description of
// an arena that we hand out carries a shared flock, which lasts as long as the
// description does, so getting the exclusive lock says the same.
type fileTable struct {
	mu     sync.RWMutex
	byID   map[uapi.FileID]*openFile
	pipes  map[int]*openFile // by own
	arenas map[int]*openFile // by own

	moreArenas int // beyond maxArenas, for a cluster

	parked parkedSet

	reapMu  sync.Mutex // held from hearing of a pipe's end until its release
	epoll   *os.File   // of the pipes
	epollFD int
}

func newFileTable() (*fileTable, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return nil, fmt.Errorf("create an epoll descriptor: %w", err)
	}
	t := &fileTable{
		byID: map[uapi.FileID]*openFile{}, pipes: map[int]*openFile{}, arenas: map[int]*openFile{},
		parked: parkedSet{writes: map[*parkedWrite]struct{}{}},
		epoll:  os.NewFile(uintptr(fd), "epoll"), epollFD: fd,
	}
	go func() {
		for awaitReadable(t.epoll) {
			t.releaseClosedPipes()
		}
	}()
	return t, nil
}

// add takes over a file, and returns a first description of it for a program.
// If it fails, it releases the file.
func (t *fileTable) add(file uapi.File, opener *call, node unix.Stat_t, flags int) (int, error) {
	f, err := newOpenFile(file, node)
	if err != nil {
		file.Release()
		return 0, err
	}
	f.opener, f.server = opener.process, opener.server
	fd, err := f.describe(flags)
	if err == nil {
		if err = t.follow(f); err == nil {
			return fd, nil
		}
		closeFD(fd)
	}
	closeFD(f.own)
	file.Release()
	return 0, err
}

func newOpenFile(file uapi.File, node unix.Stat_t) (*openFile, error) {
	var st unix.Stat_t
	if err := unix.Fstat(file.Backing().FD(), &st); err != nil {
		return nil, err
	}
	own, err := unix.FcntlInt(uintptr(file.Backing().FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &openFile{
		File: file, id: uapi.FileID{Dev: st.Dev, Ino: st.Ino}, node: node,
		isPipe: st.Mode&unix.S_IFMT == unix.S_IFIFO, own: own,
	}, nil
}

// describe returns a new description that keeps the file open.
func (f *openFile) describe(flags int) (int, error) {
	flags &= unix.O_NONBLOCK
	if f.isPipe {
		return uapi.Reopen(f.own, unix.O_RDONLY|flags)
	}
	// With O_APPEND, a write that escapes the filter meets the seal and fails.
	fd, err := uapi.Reopen(f.own, unix.O_RDWR|unix.O_APPEND|flags)
	if err != nil {
		return 0, err
	}
	if err := unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB); err != nil {
		closeFD(fd)
		return 0, err
	}
	return fd, nil
}

// follow enters a file, and arranges for its release.
func (t *fileTable) follow(f *openFile) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case f.isPipe:
		if err := unix.EpollCtl(t.epollFD, unix.EPOLL_CTL_ADD, f.own, &unix.EpollEvent{Fd: int32(f.own)}); err != nil {
			return err
		}
		t.pipes[f.own] = f
	case len(t.arenas) >= maxArenas+t.moreArenas:
		return verbs.Errorf(unix.ENFILE, "%d device contexts are open already", len(t.arenas))
	default:
		t.arenas[f.own] = f
		go func() {
			for unix.Flock(f.own, unix.LOCK_EX) == unix.EINTR {
				continue
			}
			t.release(f)
			closeFD(f.own)
		}()
	}
	t.byID[f.id] = f
	return nil
}

// acquire returns the file with that identity, if any. It is not released
// before its done is called.
func (t *fileTable) acquire(id uapi.FileID) *openFile {
	t.mu.RLock()
	f := t.byID[id]
	t.mu.RUnlock()
	if f == nil || !f.use() {
		return nil
	}
	return f
}

func (f *openFile) use() bool {
	f.mu.RLock()
	if f.released {
		f.mu.RUnlock()
		return false
	}
	return true
}

func (f *openFile) done() { f.mu.RUnlock() }

// release returns once the file has been released, by this call or another.
func (t *fileTable) release(f *openFile) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.released {
		return
	}
	f.released = true
	f.Release()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, f.id)
	delete(t.arenas, f.own)
	if f.isPipe {
		delete(t.pipes, f.own)
		_ = unix.EpollCtl(t.epollFD, unix.EPOLL_CTL_DEL, f.own, nil)
		closeFD(f.own)
	}
}

// reap releases at once every file that has been closed. On Linux that is done
// by the time close returns, so we catch up before a call that could tell, such
// as binding the port that the closed file held.
//
// Before a call, s is its server. Only that machine's files matter then, and so as
// to keep the call quick, some of very many arenas are left to their waiting threads.
func (t *fileTable) reap(s *server) {
	const maxLooks = 64
	t.reapPipes(s)
	var arenas []*openFile
	t.mu.RLock()
	for _, f := range t.arenas {
		if s == nil || f.server == s && len(arenas) < maxLooks {
			arenas = append(arenas, f)
		}
	}
	t.mu.RUnlock()
	for _, f := range arenas {
		if f.use() {
			closed := unix.Flock(f.own, unix.LOCK_EX|unix.LOCK_NB) == nil
			f.done()
			if closed {
				t.release(f)
			}
		}
	}
}

// reapPipes is the part of reap that precedes each write to a pipe. Its cost
// grows with the parked writes, but not with the open files.
func (t *fileTable) reapPipes(s *server) {
	t.parked.dropDead(s)
	t.releaseClosedPipes()
}

func (t *fileTable) releaseClosedPipes() {
	t.reapMu.Lock()
	defer t.reapMu.Unlock()
	var event [1]unix.EpollEvent
	for {
		if n, _ := unix.EpollWait(t.epollFD, event[:], 0); n <= 0 {
			return
		}
		t.mu.RLock()
		f := t.pipes[int(event[0].Fd)]
		t.mu.RUnlock()
		if f == nil {
			return
		}
		t.release(f)
	}
}

// arenaOpeners returns the live processes whose uverbs files are still open.
func (t *fileTable) arenaOpeners() map[*procmem.Process]bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	openers := map[*procmem.Process]bool{}
	for _, f := range t.arenas {
		if !f.opener.Closed() {
			openers[f.opener] = true
		}
	}
	return openers
}

// close releases every file, even one that was passed out of the tree.
func (t *fileTable) close() {
	t.mu.RLock()
	files := slices.Collect(maps.Values(t.byID))
	t.mu.RUnlock()
	for _, f := range files {
		t.release(f)
	}
	t.reapMu.Lock()
	defer t.reapMu.Unlock()
	t.epollFD = -1
	_ = t.epoll.Close()
}
