package nldev

import (
	"encoding/binary"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
	"gsiw/verbs"
)

var native = binary.NativeEndian

func align(n int) int { return (n + unix.NLA_ALIGNTO - 1) &^ (unix.NLA_ALIGNTO - 1) }

// A request is one message from a program.
type request struct {
	header unix.NlMsghdr
	attrs  map[attr][]byte
}

// nextMessage splits a datagram. Like Linux, it ignores what is not a whole message.
func nextMessage(b []byte) (h unix.NlMsghdr, payload, rest []byte, ok bool) {
	n, err := binary.Decode(b, native, &h)
	if err != nil || int64(h.Len) < int64(n) || int64(h.Len) > int64(len(b)) {
		return h, nil, nil, false
	}
	return h, b[n:h.Len], b[min(align(int(h.Len)), len(b)):], true
}

// parseAttrs ignores what is not a whole attribute, as Linux does here.
func parseAttrs(b []byte) map[attr][]byte {
	attrs := map[attr][]byte{}
	for {
		var h unix.NlAttr
		n, err := binary.Decode(b, native, &h)
		if err != nil || int(h.Len) < n || int(h.Len) > len(b) {
			return attrs
		}
		attrs[attr(h.Type&nl.NLA_TYPE_MASK)] = b[n:h.Len]
		b = b[min(align(int(h.Len)), len(b)):]
	}
}

func (r request) command() command { return command(r.header.Type & (1<<clientShift - 1)) }

func (r request) isDump() bool { return r.header.Flags&unix.NLM_F_DUMP != 0 }

func (r request) has(a attr) bool { return r.attrs[a] != nil }

func (r request) u32(a attr) (uint32, bool) {
	if len(r.attrs[a]) < 4 {
		return 0, false
	}
	return native.Uint32(r.attrs[a]), true
}

func (r request) text(a attr) string {
	s, _, _ := strings.Cut(string(r.attrs[a]), "\x00")
	return s
}

func (r request) reply(kind, flags uint16, payload []byte) []byte {
	h := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(payload)), Type: kind, Flags: flags, Seq: r.header.Seq}
	b, _ := binary.Append(nil, native, h) // cannot fail on a fixed-size struct
	return append(b, payload...)
}

// ack reports success or an error. An error's sentence goes along as an
// extended acknowledgement, which iproute2 prints.
func (r request) ack(err error) []byte {
	const attrMessage = attr(unix.NLMSGERR_ATTR_MSG)
	flags := uint16(unix.NLM_F_CAPPED)
	payload, _ := binary.Append(nil, native, unix.NlMsgerr{Error: -int32(uapi.Errno(err)), Msg: r.header})
	if refusal, ok := err.(*verbs.Error); ok {
		flags |= unix.NLM_F_ACK_TLVS
		payload = body(payload).text(attrMessage, refusal.Reason)
	}
	return r.reply(unix.NLMSG_ERROR, flags, payload)
}

// A body is a list of attributes. Its methods append one, and return the result.
type body []byte

func (b body) put(a attr, value []byte) body {
	return append(b, nl.NewRtAttr(int(a), value).Serialize()...)
}

func (b body) u8(a attr, v uint8) body    { return b.put(a, []byte{v}) }
func (b body) u32(a attr, v uint32) body  { return b.put(a, nl.Uint32Attr(v)) }
func (b body) u64(a attr, v uint64) body  { return b.put(a, nl.Uint64Attr(v)) }
func (b body) text(a attr, s string) body { return b.put(a, nl.ZeroTerminated(s)) }

// sockaddr appends a struct sockaddr_storage, unless there is no address.
func (b body) sockaddr(a attr, addr netip.AddrPort) body {
	const storageSize = 128
	port := native.Uint16(binary.BigEndian.AppendUint16(nil, addr.Port()))
	storage := make([]byte, storageSize)
	switch ip := addr.Addr(); {
	case ip.Is4():
		_, _ = binary.Encode(storage, native, unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: ip.As4()})
	case ip.Is6():
		_, _ = binary.Encode(storage, native, unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: ip.As16()})
	default:
		return b
	}
	return b.put(a, storage)
}
