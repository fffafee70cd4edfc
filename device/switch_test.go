package device_test

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"gsiw/device"
	"gsiw/verbs"
)

func TestDevicesOnASwitchReachEachOther(t *testing.T) {
	for _, transport := range []verbs.Transport{verbs.RoCE, verbs.IWARP} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		sw := must(device.NewSwitch())
		open := func(addr string) (*device.Device, error) {
			return sw.Open(device.Config{Transport: transport, Addr: netip.MustParseAddr(addr)})
		}
		a, b := must(open("192.0.2.1")), must(open("192.0.2.2"))
		if _, err := open("192.0.2.2"); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("a second device at one address: %v", err)
		}
		if _, err := sw.Open(device.Config{Transport: verbs.InfiniBand}); err == nil {
			t.Error("a device is on InfiniBand, and has no way to address a LID")
		}
		check(a.Inject("drop,op=send"))

		client, server, l, got := newConnectEnd(a), newConnectEnd(b), must(b.Listen(0)), make([]byte, 5)
		check(server.Init())
		check(server.PostRecv(verbs.RecvWR{SGEs: must(b.Register(got, verbs.LocalWrite)).Slice(0, 5)}))
		go func() { check(must(l.Next(ctx)).Accept(server.QP, nil)) }()
		must(client.Connect(ctx, l.Addr(), nil))
		check(client.PostSend(verbs.SendWR{Opcode: verbs.Send, SGEs: must(a.Register([]byte("hello"), 0)).Slice(0, 5)}))
		if c := must(server.cq.Wait(ctx)); c.Status != verbs.Success || string(got) != "hello" {
			t.Errorf("%v: received %q with %v", transport, got, c.Status)
		}

		check(a.Close())
		check(sw.Close())
		if _, err := open("192.0.2.3"); err != device.ErrClosed || b.Close() != device.ErrClosed {
			t.Errorf("opening on a closed switch: %v", err)
		}
	}
}
