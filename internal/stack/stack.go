// Package stack says where a thread of another process is: the function, file and
// line of each call that led there.
//
// A [Snapshot] copies the thread's registers and the top of its stack. An [Unwinder]
// turns that into frames, with the unwind tables, symbols and DWARF of the files that
// the process has mapped. Those files are the program's, and may be stripped, damaged
// or huge: the result is then less exact, or nil, and never an error.
package stack

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxFrames is how many of the program's frames a Stack keeps.
const maxFrames = 8

// A Frame is one call. Function is empty without symbols, and File without debug information.
type Frame struct {
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	// Module is the executable or library, and Offset the address to give addr2line for it.
	Module string `json:"module"`
	Offset uint64 `json:"offset"`
}

// String returns one line, such as "send_reply, server.c:212".
func (f Frame) String() string {
	text := fmt.Sprintf("%s+%#x", path.Base(f.Module), f.Offset)
	if f.File != "" {
		text = fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
	}
	if f.Function != "" {
		text = f.Function + ", " + text
	}
	quoted := strconv.Quote(text) // the names are the program's, and may hold anything
	return quoted[1 : len(quoted)-1]
}

// A Stack is the program's own frames, innermost first: those of rdma-core and the C
// library are left out. It is shared, and must not be changed.
type Stack []Frame

// String returns the innermost frame, or "" if there is none.
func (s Stack) String() string {
	if len(s) == 0 {
		return ""
	}
	return s[0].String()
}

var (
	rdmaLibrary = regexp.MustCompile(`/lib(ibverbs|rdmacm|mlx[45]|efa|hns|zrdma|\w+-rdmav\d+)\.so[^/]*$`)
	// Many verbs are inline functions, and so lie in the program's own code.
	rdmaHeader = regexp.MustCompile(`/(infiniband/(verbs|\w+dv)|rdma/rdma_(cma|verbs))\.h$`)
	// rdmaFunction tells the verbs of a static program.
	rdmaFunction = regexp.MustCompile(`^_*ibv_`)
	cLibrary     = regexp.MustCompile(`/(libc|libpthread|lib[at]san|ld-[\w-]+)(-[\d.]+)?\.so[^/]*$`)
)

func isSystem(module string) bool {
	return rdmaLibrary.MatchString(module) || cLibrary.MatchString(module)
}

// programFrames cuts a whole stack down to a Stack. rdma-core never calls back, so all
// that lies inside its outermost frame is its own doing, a sanitizer's wrapper included.
func programFrames(frames []Frame, static bool) Stack {
	for i, f := range slices.Backward(frames) {
		if rdmaLibrary.MatchString(f.Module) || rdmaHeader.MatchString(f.File) || static && rdmaFunction.MatchString(f.Function) {
			frames = frames[i+1:]
			break
		}
	}
	var s Stack
	for _, f := range frames {
		if !cLibrary.MatchString(f.Module) {
			s = append(s, f)
		}
		if f.Function == "main" || len(s) == maxFrames {
			break
		}
	}
	return s
}

// maxName bounds a name that is taken from a file.
const maxName = 1024

func clip(name string) string { return strings.Clone(name[:min(len(name), maxName)]) }
