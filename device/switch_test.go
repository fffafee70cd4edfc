package device_test

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"sync"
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

// Each host of a ring writes to the next and reads that back, all at once and with losses.
func TestHostsOnASwitchWorkAtOnce(t *testing.T) {
	const hosts, rounds, size = 3, 20, 300 << 10
	sw := must(device.NewSwitch())
	defer func() { check(sw.Close()) }()
	var devs [hosts]*device.Device
	for i := range devs {
		devs[i] = must(sw.Open(device.Config{Addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}), Seed: uint64(i)}))
		check(devs[i].Inject("drop,prob=0.05%"))
	}
	var all sync.WaitGroup
	for i, dev := range devs {
		next := devs[(i+1)%hosts]
		ours, theirs := newConnectEnd(dev), newConnectEnd(next)
		check(ours.Pair(next.Addr(), theirs.Num()))
		check(theirs.Pair(dev.Addr(), ours.Num()))
		buf := make([]byte, 2*size)
		local := must(dev.Register(buf, verbs.LocalWrite))
		key := must(next.Register(make([]byte, size), verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead)).Key()
		all.Go(func() {
			for round := range rounds {
				for at := range size {
					buf[at] = byte(at/251 + round + i)
				}
				check(ours.PostSend(verbs.SendWR{Opcode: verbs.Write, SGEs: local.Slice(0, size), RKey: key}))
				check(ours.PostSend(verbs.SendWR{Opcode: verbs.Read, Flags: verbs.Signaled, SGEs: local.Slice(size, size), RKey: key}))
				if c := must(ours.cq.Wait(t.Context())); c.Status != verbs.Success || !bytes.Equal(buf[:size], buf[size:]) {
					t.Errorf("host %d, round %d: the read ended with %v, or brought other bytes", i, round, c.Status)
					return
				}
			}
		})
	}
	all.Wait()
}

func TestWriteToAClosedHostTimesOutAndItsAddressIsFree(t *testing.T) {
	sw, cfg := must(device.NewSwitch()), device.Config{Addr: netip.MustParseAddr("192.0.2.2")}
	defer func() { check(sw.Close()) }()
	a, b := must(sw.Open(device.Config{})), must(sw.Open(cfg))
	ours := newConnectEnd(a)
	check(ours.Pair(b.Addr(), newConnectEnd(b).Num()))
	check(b.Close())
	check(ours.PostSend(verbs.SendWR{Opcode: verbs.Write}))
	if c := must(ours.cq.Wait(t.Context())); c.Status != verbs.RetryExcErr {
		t.Errorf("the write ended with %v", c.Status)
	}
	must(sw.Open(cfg))
}
