package tests

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
	"gsiw/wire/iwarp"
)

// mpaPeer plays the other end of an iWARP connection, byte by byte.
type mpaPeer struct {
	t *testing.T
	net.Conn
}

func newMPAPeer(t *testing.T, conn net.Conn) mpaPeer {
	t.Cleanup(func() { _ = conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	return mpaPeer{t, conn}
}

func (p mpaPeer) send(b []byte) {
	p.t.Helper()
	if _, err := p.Write(b); err != nil {
		p.t.Fatal(err)
	}
}

func (p mpaPeer) next() []byte {
	p.t.Helper()
	b := make([]byte, 1)
	if _, err := io.ReadFull(p, b); err != nil {
		p.t.Fatal(err)
	}
	return b
}

func (p mpaPeer) frame() (f iwarp.Frame) {
	p.t.Helper()
	for b := p.next(); ; b = append(b, p.next()...) {
		if n, err := f.Decode(b); err != nil {
			p.t.Fatal(err)
		} else if n > 0 {
			return f
		}
	}
}

func (p mpaPeer) segment() (s iwarp.Segment) {
	p.t.Helper()
	d := iwarp.Deframer{CRC: true}
	for {
		d.Feed(p.next())
		if ok, err := d.Next(&s); err != nil {
			p.t.Fatal(err)
		} else if ok {
			return s
		}
	}
}

func (p mpaPeer) awaitClose() {
	p.t.Helper()
	if _, err := io.Copy(io.Discard, p); errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatal("the device kept the connection open")
	}
	_ = p.Close()
}

func TestMPAInitiators(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	sink := s.Host("--device siw,listen=127.0.0.2").Start(harness.C(t, "cm"), "sink", "127.0.0.2").AwaitListening()
	dial := func() mpaPeer {
		var conn net.Conn
		s.Do(func() (err error) {
			conn, err = net.Dial("tcp", "127.0.0.2:7471")
			return err
		})
		return newMPAPeer(t, conn)
	}
	connect := func(name string, req iwarp.Frame) (mpaPeer, iwarp.Frame) {
		p := dial()
		req.PrivateData = []byte(name)
		for _, b := range req.Append(nil) {
			p.send([]byte{b})
		}
		return p, p.frame()
	}
	hello := (&iwarp.Segment{Opcode: iwarp.Send, Last: true, MSN: 1, Payload: []byte("hello")}).Append(nil, true)
	const flushed = ": Work Request Flushed Error"

	stalled := dial()
	stalled.send([]byte("MPA ID Req"))

	garbage := dial()
	garbage.send([]byte("GET / HTTP/1.0\r\n\r\n"))
	garbage.awaitClose()

	for _, req := range []iwarp.Frame{{Revision: 1, Markers: true}, {Revision: 3}} {
		p, rep := connect("refused", req)
		if !rep.Reply || !rep.Reject || rep.Markers || rep.Revision > 2 {
			t.Errorf("%+v was answered with %+v", req, rep)
		}
		p.awaitClose()
	}

	p, _ := connect("vanishes", iwarp.Frame{Revision: 1})
	p.send(hello[:len(hello)/2])
	_ = p.Close()
	sink.AwaitOutput("vanishes" + flushed)

	p, _ = connect("corrupts", iwarp.Frame{Revision: 1})
	p.send(append(hello[:len(hello)-1:len(hello)-1], ^hello[len(hello)-1]))
	if term := p.segment(); term.Opcode != iwarp.Terminate || term.Cause != iwarp.MPABadCRC {
		t.Errorf("a bad CRC was answered with %+v", term)
	}
	p.awaitClose()
	sink.AwaitOutput("corrupts" + flushed)

	p, rep := connect("revision 1", iwarp.Frame{Revision: 1})
	if rep.Reject || rep.Revision != 1 || rep.Enhanced || !rep.CRC {
		t.Errorf("revision 1 was answered with %+v", rep)
	}
	p.send(hello)
	_ = p.Close()
	sink.AwaitOutput("revision 1: hello")

	p, rep = connect("reads first", iwarp.Frame{Revision: 2, Enhanced: true, IRD: 3, ORD: 5, PeerToPeer: true, RTR: iwarp.RTRRead})
	if rep.Reject || rep.IRD != 5 || rep.ORD != 3 || !rep.PeerToPeer || rep.RTR != iwarp.RTRRead {
		t.Errorf("peer-to-peer mode was answered with %+v", rep)
	}
	p.send((&iwarp.Segment{Opcode: iwarp.ReadRequest, Last: true, MSN: 1, STag: 1, SinkSTag: 1}).Append(nil, true))
	if got := p.segment(); got.Opcode != iwarp.ReadResponse || len(got.Payload) != 0 {
		t.Errorf("the ready-to-receive read was answered with %+v", got)
	}
	p.send(hello)
	_ = p.Close()
	sink.AwaitOutput("reads first: hello")

	stalled.awaitClose()
}

func TestMPAResponders(t *testing.T) {
	t.Parallel()
	reply := func(rtr iwarp.RTR) []byte {
		f := iwarp.Frame{Reply: true, Revision: 2, Enhanced: true, IRD: 1, ORD: 1, PeerToPeer: true, RTR: rtr}
		return f.Append(nil)
	}
	for name, c := range map[string]struct {
		reply []byte
		first []iwarp.Opcode // what follows the reply
		want  string
	}{
		"chooses read":  {reply(iwarp.RTRRead), []iwarp.Opcode{iwarp.ReadRequest}, "ESTABLISHED 0"},
		"chooses write": {reply(iwarp.RTRWrite), []iwarp.Opcode{iwarp.Write}, "ESTABLISHED 0"},
		"misses write":  {reply(iwarp.RTRWrite), []iwarp.Opcode{iwarp.Write, iwarp.Write}, "ESTABLISHED 0"},
		"chooses send":  {reply(iwarp.RTRSend), []iwarp.Opcode{iwarp.Terminate}, "CONNECT_ERROR"},
		"revision 1":    {(&iwarp.Frame{Reply: true, Revision: 1}).Append(nil), nil, "ESTABLISHED 0"},
		"wants markers": {(&iwarp.Frame{Reply: true, Revision: 1, Markers: true}).Append(nil), nil, "REJECTED"},
		"garbage":       {[]byte("SSH-2.0-x\r\n"), nil, "CONNECT_ERROR"},
		"hangs up":      {[]byte("MPA ID"), nil, "REJECTED"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.New(t)
			var l *net.TCPListener
			s.Do(func() (err error) {
				if l, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 3), Port: 7471}); err != nil {
					return err
				}
				t.Cleanup(func() { _ = l.Close() })
				return l.SetDeadline(time.Now().Add(s.Timeout))
			})
			caller := s.Host("--device siw,listen=127.0.0.2").Start(harness.C(t, "cm"), "call", "127.0.0.2")
			conn, err := l.Accept()
			if err != nil {
				t.Fatal(err)
			}
			p := newMPAPeer(t, conn)
			if req := p.frame(); req.Reply || !req.CRC || req.Markers || req.RTR != iwarp.RTRRead|iwarp.RTRWrite {
				t.Errorf("the request is %+v", req)
			}
			p.send(c.reply)
			for _, want := range c.first {
				if got := p.segment(); got.Opcode != want {
					t.Errorf("the first message is %v, not %v", got.Opcode, want)
				}
			}
			_ = p.Close()
			caller.Wait().OK().Contains(c.want)
		})
	}
}
