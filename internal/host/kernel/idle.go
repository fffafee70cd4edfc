package kernel

import (
	"runtime/debug"
	"sync"
	"time"

	"gsiw/internal/uapi"
)

// idleDelay is how long no program must use the daemon for it to count as idle.
const idleDelay = time.Second

// users counts the open uverbs files. An idle daemon allocates nothing, so Go
// would keep for minutes the memory that its programs needed.
type users struct {
	mu    sync.Mutex
	files int
	idle  *time.Timer
}

var daemonUsers users

type usedFile struct {
	uapi.File
	users *users
}

func (u *users) add(file uapi.File) uapi.File {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.files++; u.idle != nil {
		u.idle.Stop()
	}
	return usedFile{file, u}
}

func (f usedFile) Release() {
	f.File.Release()
	u := f.users
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.files--; u.files == 0 {
		u.idle = time.AfterFunc(idleDelay, debug.FreeOSMemory)
	}
}
