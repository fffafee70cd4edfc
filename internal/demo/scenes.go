package demo

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"gsiw/verbs"
)

const prologue = `Two RoCEv2 NICs, client and server, have one reliable connection: a queue pair (QP)
on each. Both programs have registered some memory, which gave them a key to it.
The numbered lines are what the NICs did, with the time in seconds. #N names a request.`

const epilogue = `Next, run a real program on such a NIC, and have its story told:

    gsiwd run --trace app.jsonl -- ./app
    gsiwd explain app.jsonl

Or have it checked:

    gsiwd run --check -- ./app`

var scenes = []scene{
	{"Send", `The server posts a receive, which says where the next message is to go. The client
puts a work request (WQE) on its send queue and rings the doorbell. Each side learns
of the end from a completion (CQE); the client's waits for the ACK.`,
		func(s *stage) func() string {
			n := copy(s.client.memory, "hello")
			s.check(s.server.qp.PostRecv(verbs.RecvWR{SGEs: s.server.buffer(0, 64)}))
			s.post(verbs.SendWR{Opcode: verbs.Send, SGEs: s.client.buffer(0, n)})
			return func() string { return fmt.Sprintf("%s Its buffer holds %q.", s.polled(), s.server.memory[:n]) }
		}},

	{"Write", `With the server's key, the client chooses the address itself. The server's NIC checks
the key and stores the bytes. The server's program takes no part, and is not told.`,
		func(s *stage) func() string {
			n := copy(s.client.memory, "written from afar")
			s.post(verbs.SendWR{Opcode: verbs.Write, SGEs: s.client.buffer(0, n), RemoteAddr: 256})
			return func() string { return fmt.Sprintf("%s Its memory holds %q.", s.polled(), s.server.memory[256:][:n]) }
		}},

	{"Read", `A read is one small request. The data comes back in the response, which is also the ACK.`,
		func(s *stage) func() string {
			n := copy(s.server.memory[512:], "kept on the server")
			s.post(verbs.SendWR{Opcode: verbs.Read, SGEs: s.client.buffer(0, n), RemoteAddr: 512})
			return func() string { return fmt.Sprintf("%s The client now has %q.", s.polled(), s.client.memory[:n]) }
		}},

	{"Atomic", `The server's NIC adds to a 64-bit word in one step, and returns the old value. Locks and
counters are built from this.`,
		func(s *stage) func() string {
			word := s.server.memory[1024:]
			binary.NativeEndian.PutUint64(word, 40)
			s.post(verbs.SendWR{Opcode: verbs.FetchAdd, SGEs: s.client.buffer(0, 8), RemoteAddr: 1024, CompareAdd: 2})
			return func() string {
				return fmt.Sprintf("%s The word was %d, and is %d.", s.polled(),
					binary.NativeEndian.Uint64(s.client.memory), binary.NativeEndian.Uint64(word))
			}
		}},

	{"A lost packet", `A write of 3000 bytes is three packets, and the second is dropped. The server sees a gap
in the sequence numbers (PSNs) and sends a NAK. The client goes back, and sends all from
there again. Neither program notices.`,
		func(s *stage) func() string {
			data := s.client.memory[:3000]
			for i := range data {
				data[i] = byte(i%251 + 1)
			}
			s.inject("drop,after=1")
			s.post(verbs.SendWR{Opcode: verbs.Write, SGEs: s.client.buffer(0, len(data)), RemoteAddr: 4096})
			return func() string {
				return fmt.Sprintf("%s All the bytes arrived: %v.", s.polled(), bytes.HasPrefix(s.server.memory[4096:], data))
			}
		}},

	{"A reset", `The server's NIC resets with two receives posted. Each comes back flushed, so that the
program can free its buffer, and DEVICE_FATAL tells it to open the device again. Nobody
tells the client: its next send gets no answer, and fails when its retries run out.`,
		func(s *stage) func() string {
			for range 2 {
				s.check(s.server.qp.PostRecv(verbs.RecvWR{SGEs: s.server.buffer(0, 64)}))
			}
			s.inject("reset,dev=server")
			s.post(verbs.SendWR{Opcode: verbs.Send, SGEs: s.client.buffer(0, 5)})
			return s.polled
		}},

	{"A bug that only a real NIC would show", `A sender fills its buffer again right after posting, without waiting for the completion.
A software device usually copies at once, and so the test passes. A real NIC reads the
buffer when it gets round to it. With --check, gsiwd is as late as a NIC may be, and watches.`, reuseTooSoon},
}

func reuseTooSoon(s *stage) func() string {
	s.check(s.receiver.qp.PostRecv(verbs.RecvWR{SGEs: s.receiver.buffer(0, 64)}))
	n := copy(s.sender.memory, "first")
	s.check(s.sender.postSend(verbs.SendWR{Opcode: verbs.Send, SGEs: s.sender.buffer(0, n)}))
	copy(s.sender.memory, "later")
	return func() string {
		text := fmt.Sprintf("The sender meant \"first\", and the receiver has %q.", s.receiver.memory[:n])
		for _, f := range s.sender.checker.Found() {
			text += "\n\ngsiwd: " + f.String()
		}
		return text
	}
}
