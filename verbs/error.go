package verbs

import (
	"fmt"
	"syscall"
)

// Error is a refused verb: the errno that Linux gives, and the reason that
// Linux keeps to itself. errors.Is and errors.As find the errno.
type Error struct {
	Errno  syscall.Errno
	Reason string
}

// Errorf returns an *Error whose reason is one plain sentence.
func Errorf(errno syscall.Errno, format string, args ...any) error {
	return &Error{Errno: errno, Reason: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Reason }

func (e *Error) Unwrap() error { return e.Errno }
