// Package observe turns the events of a fabric into what people read: the reasons
// for failures, leaks, and the trace. Their wording is made here.
//
// An observer keeps records of its own, and changes nothing in a device. It runs
// inside the engine.
package observe

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// Code says what sort of thing has gone wrong, and so which fields of a Kind are set.
type Code uint8

// The codes.
const (
	Refused    Code = iota // Verb has failed with Errno
	SendFailed             // a request with Opcode has completed with Status
	RecvFailed             // a receive has completed with Status
	Stopped                // a QP has moved From one state To another, with no request to blame
	Waiting                // a request is taking long
	Note                   // about What
	Leak                   // by the program called What
)

// Kind is a problem, apart from whom it has happened to.
type Kind struct {
	Code     Code
	Verb     fault.Verb
	Errno    syscall.Errno
	Opcode   verbs.Opcode
	Status   verbs.Status
	From, To verbs.QPState
	What     string
	Reason   string
}

// Problem is something that went wrong for a program.
type Problem struct {
	Kind
	Node, Device string
	PID          int
	QPN          verbs.QPN // 0 if none

	Count  int  // how many it stands for, as the latest of them
	Varied bool // the numbers in their reasons differed
}

func problemAt(e nic.Event, k Kind) Problem {
	o := e.Concerns()
	p := Problem{Kind: k, Node: o.Node(), PID: o.PID, Count: 1}
	if o.Device != nil {
		p.Device = o.Device.Name()
	}
	if o.QP != nil {
		p.QPN = o.QP.Num()
	}
	return p
}

// problemOf returns the problem that an event is, if it is one.
func problemOf(event nic.Event) (Problem, bool) {
	var k Kind
	switch e := event.(type) {
	case nic.Refused:
		k = Kind{Code: Refused, Verb: e.Verb, Errno: errnoOf(e.Err), Reason: e.Err.Error()}
	case nic.Completed:
		if c := e.Completion; c.Failure != nil && c.Recv {
			k = Kind{Code: RecvFailed, Status: c.Status, Reason: c.Failure.Reason}
		} else if c.Failure != nil {
			k = Kind{Code: SendFailed, Opcode: c.Opcode, Status: c.Status, Reason: c.Failure.Reason}
		}
	case nic.Moved:
		if e.Failure != nil {
			k = Kind{Code: Stopped, From: e.From, To: e.To, Reason: e.Failure.Reason}
		}
	case nic.Waiting:
		k = Kind{Code: Waiting, Reason: e.Reason}
	case nic.Note:
		k = Kind{Code: Note, What: e.What, Reason: e.Reason}
	}
	return problemAt(event, k), k != Kind{}
}

func errnoOf(err error) syscall.Errno {
	errno := syscall.EINVAL
	errors.As(err, &errno)
	return errno
}

// Title says what has gone wrong, without the reason.
func (k Kind) Title() string {
	switch k.Code {
	case Refused:
		return fmt.Sprintf("%v: %s", k.Verb, unix.ErrnoName(k.Errno))
	case SendFailed:
		return fmt.Sprintf("%v: %v", k.Opcode, k.Status)
	case RecvFailed:
		return fmt.Sprintf("recv: %v", k.Status)
	case Stopped:
		return fmt.Sprintf("%v to %v", k.From, k.To)
	case Waiting:
		return "a request waits"
	case Leak:
		return k.What + " left undestroyed"
	}
	return k.What
}

// String returns one line, with no character that a terminal would act on.
func (p Problem) String() string {
	where := []string{strings.TrimSpace(p.Node + " " + p.Device)}
	if p.PID != 0 {
		where = append(where, fmt.Sprint("pid ", p.PID))
	}
	if p.QPN != 0 {
		where = append(where, fmt.Sprint("QP ", p.QPN))
	}
	text := fmt.Sprintf("%s: %s: %s", strings.TrimSpace(strings.Join(where, " ")), p.Title(), p.Reason)
	switch {
	case p.Varied && p.Code == Refused:
		text += fmt.Sprintf(" (%d times with various numbers, as when a library probes for a limit)", p.Count)
	case p.Varied:
		text += fmt.Sprintf(" (and %d like it)", p.Count-1)
	case p.Count > 1:
		text += fmt.Sprintf(" (%d times)", p.Count)
	}
	quoted := strconv.Quote(strings.TrimPrefix(text, ": "))
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
