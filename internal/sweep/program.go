package sweep

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// LogFlag is the flag with which `gsiwd run` writes a Log.
const LogFlag = "program-log"

// Program is a process that has opened a device.
type Program struct {
	PID  int    `json:"pid"`
	Name string `json:"comm"`
	Node string `json:"node,omitempty"`
}

func (p Program) String() string {
	text := fmt.Sprintf("%s (pid %d)", printable(p.Name), p.PID)
	if p.Node != "" {
		text += " on " + printable(p.Node)
	}
	return text
}

// printable keeps a program's name from commanding the terminal.
func printable(name string) string {
	quoted := fmt.Sprintf("%q", name)
	return quoted[1 : len(quoted)-1]
}

// life is what is known of a program. It is a line of a Log.
type life struct {
	Program
	Parent string // its name
	Start  time.Time

	Ended  bool
	Took   time.Duration
	Code   int
	Signal syscall.Signal
}

// Log is how a run tells its sweep of each program, whose status COMMAND may hide.
// It is an intercept.Watcher.
type Log struct {
	mu      sync.Mutex
	out     *json.Encoder
	running map[int]life
}

// NewLog returns a log that writes to file.
func NewLog(file *os.File) *Log { return &Log{out: json.NewEncoder(file), running: map[int]life{}} }

// Opened is called each time that a process opens a device.
func (l *Log) Opened(pid int, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known, ok := l.running[pid]; ok && known.Name == name {
		return
	}
	node := field(procFile(pid, "environ"), "\x00", "GSIWD_NODE=")
	var parent int
	_, _ = fmt.Sscan(field(procFile(pid, "status"), "\n", "PPid:"), &parent)
	l.running[pid] = life{Program: Program{pid, name, node}, Parent: strings.TrimSpace(procFile(parent, "comm")), Start: time.Now()}
	_ = l.out.Encode(l.running[pid]) // with a full disk the report fails too
}

// Ended is called when a process or a thread has ended.
func (l *Log) Ended(pid, code int, signal syscall.Signal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p, ok := l.running[pid]; ok {
		delete(l.running, pid)
		p.Ended, p.Took, p.Code, p.Signal = true, time.Since(p.Start), code, signal
		_ = l.out.Encode(p)
	}
}

// procFile returns nothing for a process that has gone.
func procFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

// field returns the rest of the first entry that starts with key.
func field(text, separator, key string) string {
	_, rest, _ := strings.Cut(separator+text, separator+key)
	value, _, _ := strings.Cut(rest, separator)
	return value
}

// readLog returns the latest that a Log has said of each program: first those
// that have ended, in that order.
func readLog(path string) (ended, running []life) {
	data, _ := os.ReadFile(path) // gsiwd may have failed before it made one
	for line := range bytes.Lines(data) {
		var p life
		if json.Unmarshal(line, &p) != nil {
			break // it is being written
		}
		if running = slices.DeleteFunc(running, func(other life) bool { return other.PID == p.PID }); p.Ended {
			ended = append(ended, p)
		} else {
			running = append(running, p)
		}
	}
	return ended, running
}

func programs(lives []life) (list []Program) {
	for _, p := range lives {
		list = append(list, p.Program)
	}
	return list
}

func those(lives []life, wanted func(life) bool) []life {
	return slices.DeleteFunc(slices.Clone(lives), func(p life) bool { return !wanted(p) })
}
