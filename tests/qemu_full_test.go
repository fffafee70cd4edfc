//go:build full

package tests

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// busyBootSector is a guest that keeps changing 128 pages of its memory.
const busyBootSector = "" +
	"\xfa" + //             cli
	"\xb8\x00\x10" + //     first: mov ax, 0x1000
	"\x8e\xd8" + //         next:  mov ds, ax
	"\x66\xff\x06\x00\x00" + // inc dword [0]
	"\x05\x00\x01" + //     add ax, 0x100
	"\x3d\x00\x90" + //     cmp ax, 0x9000
	"\x75\xf1" + //         jne next
	"\xeb\xec" //           jmp first

const (
	guestCounter = 0x10000 // the first word that it changes
	guestMemory  = 32 << 20
	guestPayload = 16 << 20 // noise, loaded at half its own size
)

// A qemu is a virtual machine, and the connection to its monitor.
type qemu struct {
	*harness.Process
	t       *testing.T
	sandbox *harness.Sandbox
	monitor net.Conn
	replies *json.Decoder
}

func startQEMU(t *testing.T, s *harness.Sandbox, h *harness.Host, name, flags string) qemu {
	t.Helper()
	command := fmt.Sprintf("qemu-system-x86_64 -accel tcg -nodefaults -display none -m %dB -qmp unix:%s.qmp,server=on,wait=off "+
		"-drive file=disk,format=raw,snapshot=on %s", guestMemory, name, flags)
	q := qemu{Process: h.Start(strings.Fields(command)...), t: t, sandbox: s}
	s.Await("QEMU's monitor", func() bool {
		var err error
		if q.monitor, err = net.Dial("unix", s.Path(name+".qmp")); q.Exited() {
			t.Fatal("QEMU has ended")
		}
		return err == nil
	})
	t.Cleanup(func() { _ = q.monitor.Close() })
	q.replies = json.NewDecoder(q.monitor)
	q.call("qmp_capabilities", "{}")
	return q
}

// call runs a command of QMP, and returns the status in its reply, if there is one.
func (q qemu) call(command, arguments string) (status string) {
	q.t.Helper()
	_ = q.monitor.SetDeadline(time.Now().Add(q.sandbox.Timeout)) // if it is closed, Decode says so
	_, _ = fmt.Fprintf(q.monitor, `{"execute": %q, "arguments": %s}`, command, arguments)
	for {
		var reply struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		if err := q.replies.Decode(&reply); err != nil || reply.Error != nil {
			q.t.Fatalf("%s: %v %v", command, err, reply.Error)
		}
		if reply.Return != nil { // and not an event
			return reply.Return.Status
		}
	}
}

func (q qemu) memory(address, size int) string {
	q.t.Helper()
	q.call("pmemsave", fmt.Sprintf(`{"val": %d, "size": %d, "filename": "memory"}`, address, size))
	return q.sandbox.ReadFile("memory")
}

func (q qemu) awaitProgress() {
	q.t.Helper()
	before := q.memory(guestCounter, 4)
	q.sandbox.Await("the guest to count", func() bool { return q.memory(guestCounter, 4) != before })
}

// A running guest moves to another daemon, has the same memory there, and runs on.
func TestFullQEMUMigration(t *testing.T) {
	forEachCapable(t, "listen", func(t *testing.T, p provider) {
		pair := harness.NewPair(t, harness.TwoDaemons, p.spec)
		pair.WriteFile("disk", busyBootSector+strings.Repeat("\x00", 510-len(busyBootSector))+"\x55\xaa")
		payload, uri := noise(guestPayload), "rdma:"+pair.Server.Addr+":4444"
		pair.WriteFile("payload", payload)
		to := startQEMU(t, pair.Sandbox, pair.Server.Host, "to", "-S -incoming "+uri)
		from := startQEMU(t, pair.Sandbox, pair.Client.Host, "from", fmt.Sprintf("-device loader,file=payload,force-raw=on,addr=%d", guestPayload/2))
		from.awaitProgress()

		from.call("migrate", fmt.Sprintf(`{"uri": %q}`, uri))
		for _, q := range []qemu{from, to} {
			pair.Await("the migration", func() bool {
				status := q.call("query-migrate", "{}")
				if status == "failed" {
					t.Fatal("the migration failed")
				}
				return status == "completed"
			})
		}
		arrived := to.memory(0, guestMemory)
		if arrived != from.memory(0, guestMemory) || !strings.HasPrefix(arrived[guestPayload/2:], payload) {
			t.Error("the guest's memory has changed on the way")
		}
		checkSent(t, pair.Client, guestPayload)
		to.call("cont", "{}")
		to.awaitProgress()
		for _, q := range []qemu{from, to} {
			q.call("quit", "{}")
			q.Wait().OK()
		}
	})
}
