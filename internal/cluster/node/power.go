package node

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pause is the rest between two looks at processes that have been signalled.
	pause = 2 * time.Millisecond
	// stopPatience bounds the wait for a process that cannot stop yet, as in vfork.
	stopPatience = time.Second
)

type process struct {
	pid   int
	state rune // as ps shows it
}

// descendants lists the node's processes, parents first.
func descendants() []process {
	if unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil) == unix.ECHILD {
		return nil
	}
	children := map[int][]process{}
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + e.Name() + "/stat")
		p, parent := process{pid: pid}, 0
		if _, err := fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d", &p.state, &parent); err == nil {
			children[parent] = append(children[parent], p)
		}
	}
	all := children[os.Getpid()]
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i].pid]...)
	}
	return all
}

// powerOff returns when no process is left. Parents die first, and so cannot
// act on the death of a child.
func (n *node) powerOff() {
	n.mu.Lock()
	n.off = true
	n.mu.Unlock()
	for all := descendants(); len(all) > 0; all = descendants() {
		for _, p := range all {
			_ = unix.Kill(p.pid, unix.SIGKILL)
		}
		time.Sleep(pause)
	}
}

func (n *node) setFrozen(frozen bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if frozen {
		n.freeze()
		return
	}
	// Children first, so that no parent finds one stopped. Others may have the pids by now.
	for _, p := range slices.Backward(descendants()) {
		if slices.Contains(n.frozen, p.pid) {
			_ = unix.Kill(p.pid, unix.SIGCONT)
		}
	}
	n.frozen = nil
}

// freeze stops each process that is not stopped already. The lock is held.
func (n *node) freeze() {
	if n.frozen == nil {
		n.frozen = []int{}
	}
	for deadline := time.Now().Add(stopPatience); ; time.Sleep(pause) {
		allStopped := true
		for _, p := range descendants() {
			// A process is in t for a moment whenever the supervisor sees it take a
			// signal, and a Z may have other threads.
			known := slices.Contains(n.frozen, p.pid)
			if !known && p.state != 'T' {
				_ = unix.Kill(p.pid, unix.SIGSTOP)
				n.frozen = append(n.frozen, p.pid)
			}
			allStopped = allStopped && (p.state == 'T' || known && strings.ContainsRune("tZ", p.state))
		}
		if allStopped || time.Now().After(deadline) {
			return
		}
	}
}
