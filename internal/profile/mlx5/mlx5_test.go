package mlx5

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"gsiw/internal/arena"
	"gsiw/internal/host"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/numbers"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma/dmatest"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/rack"
	"gsiw/mr"
	"gsiw/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a context with DEVX, a PD, UMEM 1 and UAR 1. It is its own profile.Ioctl,
// whose handle names the latest object.
type rig struct {
	profile.Ioctl
	*context
	mem     dmatest.Process
	pd      *nic.PD
	in      map[profile.AttrID][]byte
	out     []byte
	objects []profile.Object
}

const umemSize = 1 << 16

func newRig(t testing.TB) *rig {
	card := must(Profile.Configure(verbs.RoCE, nil))
	link := address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{netip.MustParseAddr("127.0.0.2")}}
	device := must(host.New(rack.NewVirtual(0).Fabric).AddDevice(nic.Config{Name: "mlx5_0", Model: card.Model, Ports: []nic.PortConfig{{Link: link}}}))
	env := &profile.Env{Context: must(device.Open(nic.ContextConfig{})), Arena: must(arena.New("test")), Warn: func(string) {}}
	r := &rig{pd: must(env.AllocPD())}
	req := contextReq{Flags: contextDEVX, MaxCQEVersion: 1, LibraryCaps: libraryDynamicUAR}
	r.context = must(open(env, &profile.Call{In: profile.Bytes(&req)})).(*context)
	t.Cleanup(func() {
		env.Close()
		for _, o := range r.objects {
			o.Close()
		}
		r.Close()
		env.Arena.Close()
	})
	word := func(v uint64) []byte { return binary.LittleEndian.AppendUint64(nil, v) }
	r.in = map[profile.AttrID][]byte{attrAddr: word(r.mem.Alloc(umemSize)), attrLength: word(umemSize)}
	err := r.registerUMEM(r)
	clear(r.in)
	must(0, errors.Join(err, r.allocUAR(r)))
	return r
}

func (r *rig) Process() profile.Process               { return &r.mem }
func (r *rig) In(id profile.AttrID) []byte            { return r.in[id] }
func (r *rig) Has(id profile.AttrID) bool             { return r.in[id] != nil }
func (r *rig) Room(profile.AttrID) int                { return 272 }
func (r *rig) Reply(_ profile.AttrID, b []byte)       { r.out = b }
func (r *rig) KeepReplies()                           {}
func (r *rig) Add(_ profile.AttrID, o profile.Object) { r.objects = append(r.objects, o) }
func (r *rig) Object(profile.AttrID) (any, error)     { return r.objects[len(r.objects)-1], nil }

func (*rig) Checker() profile.Checker { return unchecked{} }

type unchecked struct{}

func (unchecked) CQ(_ *profile.CQSpec, q nic.CQRing) nic.CQRing       { return q }
func (unchecked) SRQ(_ *profile.SRQSpec, q nic.RecvRing) nic.RecvRing { return q }
func (unchecked) Modify(*nic.QP)                                      {}

func (unchecked) QP(_ *profile.QPSpec, sq nic.SendRing, rq nic.RecvRing) (nic.SendRing, nic.RecvRing) {
	return sq, rq
}

func (r *rig) send(method func(profile.Ioctl) error, command []byte) error {
	r.in[attrGeneralIn], r.in[attrCommandIn] = command, command
	return method(r)
}

// command returns one with the given words, by their offsets.
func command(opcode uint32, words map[int]uint32) []byte {
	b := make([]byte, prm.KeyEntries+prm.UnitSize)
	for offset, word := range words {
		binary.BigEndian.PutUint32(b[offset:], word)
	}
	binary.BigEndian.PutUint32(b, opcode<<16)
	return b
}

// The first object of each kind has the same number.
const one = numbers.First

var (
	aCQ  = command(0x400, map[int]uint32{20: 1, 28: 4<<24 | 1, 76: 0x8000, 88: 1})
	aRMP = command(0x90c, map[int]uint32{88: one, 100: 0x8040, 112: 5<<16 | 4, 120: 1, 124: 1})
	aQP  = command(0x500, map[int]uint32{28: one, 32: 4<<19 | 4<<11, 36: 1, 148: one, 180: one, 188: 0x8080, 252: 1, 260: 0x1000, 264: 1})
	aDCT = command(0x710, map[int]uint32{24: one, 36: one, 40: one, 56: 3<<24 | 1<<16})
)

// aKey has one entry of 64 bytes.
func aKey(entry verbs.Key) []byte {
	return command(0x200, map[int]uint32{16: 0x3c00 | 2<<8, 28: one, 44: 64, 96: 1, 272: 64, 276: uint32(entry)})
}

// A command that is refused has a status, and keeps nothing.
func FuzzFirmware(f *testing.F) {
	for _, seed := range [][]byte{aCQ, aRMP, aQP, aDCT, aKey(0), command(0x100, nil), command(0x762, nil), command(0x502, map[int]uint32{8: one, 84: 1 << 16}), command(0x50b, map[int]uint32{8: one})} {
		f.Add(seed)
		f.Add(seed[:60])
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		if len(in) < prm.Request.Size {
			return
		}
		r := newRig(t)
		for _, c := range [][]byte{aCQ, aRMP, aDCT, aQP} {
			if err := r.send(r.create, c); err != nil {
				t.Fatal(err)
			}
		}
		held := func() [4]int { return [...]int{r.umems[1].users, len(r.cqs), len(r.srqs), r.pd.Users()} }
		for _, method := range []func(profile.Ioctl) error{r.general, r.modify, r.query, r.create} {
			before := held()
			if err := r.send(method, in); errors.Is(err, syscall.EREMOTEIO) && (r.out[0] == 0 || held() != before) {
				t.Errorf("%v has the status %d, and changes %v to %v", err, r.out[0], before, held())
			}
		}
	})
}

func TestAnIndirectKeyCannotLeadToItself(t *testing.T) {
	r := newRig(t)
	must(0, r.send(r.create, aKey(0)))
	next := verbs.Key(prm.AnswerObject.Get(r.out)+2) << 8 // each takes two indices
	must(0, r.send(r.create, aKey(next)))
	span, f := r.pd.Locate(verbs.SGE{Length: 8, LKey: next}, 0)
	if f != nil {
		t.Fatal(f.Reason)
	}
	var dma mr.DMA
	dma.Add(span, make([]byte, 8))
	if _, f = dma.Read(); f == nil || !strings.Contains(f.Reason, "leads back to itself") {
		t.Errorf("the read gives %+v", f)
	}
}
