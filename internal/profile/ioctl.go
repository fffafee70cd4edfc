package profile

import (
	"math"
	"syscall"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// MethodID names an ioctl method. A driver's own numbers start at 0x1000.
type MethodID struct{ Object, Method uint16 }

// Method is an ioctl method that a driver adds to those of the core.
type Method struct {
	Verb  fault.Verb // what fault rules and traces call it, or 0
	Attrs AttrSpecs
	Run   func(Context, Ioctl) error
}

// AttrID names an attribute of a method.
type AttrID uint16

// AttrSpecs are the attributes of a method. A call that breaks them is refused before Run.
type AttrSpecs map[AttrID]AttrSpec

// AttrSpec is what a method expects of one attribute.
type AttrSpec struct {
	In       bool // the program supplies a value
	Min, Max int  // bounds on its length
	Optional bool
}

// AnyLen is the greatest length of an attribute.
const AnyLen = math.MaxUint16

// Input is an attribute with a value.
func Input(minLen, maxLen int) AttrSpec { return AttrSpec{In: true, Min: minLen, Max: maxLen} }

// Output is an attribute with room for a reply.
func Output(minLen, maxLen int) AttrSpec { return AttrSpec{Min: minLen, Max: maxLen} }

// Optional is an attribute that may be left out.
func Optional(s AttrSpec) AttrSpec {
	s.Optional = true
	return s
}

var (
	Constant = Input(8, 8) // a number
	Handle   = AttrSpec{}  // an object or a descriptor, old or new
)

// Ioctl is one call of a Method. An attribute that was left out reads as empty.
type Ioctl interface {
	Process() Process
	Has(AttrID) bool
	In(AttrID) []byte
	Room(AttrID) int
	// Reply fills an output. It is delivered if Run succeeds, or has called KeepReplies.
	Reply(AttrID, []byte)
	KeepReplies()

	// Add gives an object a handle in the core's table, and returns that in the
	// attribute. The object is destroyed again if the program cannot be told.
	Add(AttrID, Object)
	// Object returns what a handle names: an Object, a QP, CQ or SRQ that the same
	// Context made, or a *nic.PD or *nic.MR.
	Object(AttrID) (any, error)
	// Destroy takes an Object out of the table, unless that refuses.
	Destroy(AttrID) error

	// Checker has the queues that a method makes checked, as those of the verbs are.
	Checker() Checker

	// NewChannel returns a descriptor from which the program reads cookies of 8 bytes.
	// Subscribe returns a function that queues one there, unless it is still unread.
	NewChannel(AttrID) error
	Subscribe(channel AttrID, cookie uint64) (raise func(), err error)
}

// Checker returns the rings to give the engine, which without --check are the same.
type Checker interface {
	CQ(*CQSpec, nic.CQRing) nic.CQRing
	SRQ(*SRQSpec, nic.RecvRing) nic.RecvRing
	QP(*QPSpec, nic.SendRing, nic.RecvRing) (nic.SendRing, nic.RecvRing)
	// Modify comes before a change to a QP.
	Modify(*nic.QP)
}

// Object is one of a driver's own. When the program leaves it behind, only Close
// is called: after the engine's objects have gone, and newest first.
type Object interface {
	Core() any      // the engine's object behind it, or else itself
	Destroy() error // may refuse
	Close()
}

// Lookup is Ioctl.Object for one type.
func Lookup[T any](io Ioctl, id AttrID) (T, error) {
	found, err := io.Object(id)
	o, ok := found.(T)
	if err == nil && !ok {
		err = verbs.Errorf(syscall.EINVAL, "the handle in attribute %#x belongs to another kind of object", id)
	}
	return o, err
}
