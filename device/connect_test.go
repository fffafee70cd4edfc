package device_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"gsiw/device"
	"gsiw/verbs"
)

type connectEnd struct {
	*device.QP
	cq *device.CQ
}

func newConnectEnd(dev *device.Device) connectEnd {
	cq := must(dev.NewCQ(16))
	return connectEnd{must(dev.NewQP(device.QPConfig{SendCQ: cq, RecvCQ: cq})), cq}
}

func onEachTransport(t *testing.T, test func(*testing.T, context.Context, *device.Device, *device.Listener)) {
	for _, transport := range []verbs.Transport{verbs.RoCE, verbs.IWARP} {
		t.Run(transport.String(), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			dev := must(device.Open(device.Config{Transport: transport}))
			defer func() { check(dev.Close()) }()
			test(t, ctx, dev, must(dev.Listen(0)))
		})
	}
}

func TestConnectedQPsAddAndThenFlush(t *testing.T) {
	onEachTransport(t, func(t *testing.T, ctx context.Context, dev *device.Device, l *device.Listener) {
		client, server := newConnectEnd(dev), newConnectEnd(dev)
		word, result := binary.NativeEndian.AppendUint64(nil, 40), make([]byte, 8)
		key := must(dev.Register(word, verbs.LocalWrite|verbs.RemoteAtomic)).Key()
		check(server.Init())
		check(server.PostRecv(verbs.RecvWR{}))
		go func() { check(must(l.Next(ctx)).Accept(server.QP, binary.BigEndian.AppendUint32(nil, uint32(key)))) }()

		reply := must(client.Connect(ctx, l.Addr(), nil))
		check(client.PostSend(verbs.SendWR{
			Opcode: verbs.FetchAdd, Flags: verbs.Signaled, CompareAdd: 2, RKey: verbs.Key(binary.BigEndian.Uint32(reply)),
			SGEs: must(dev.Register(result, verbs.LocalWrite)).Slice(0, 8),
		}))
		c := must(client.cq.Wait(ctx))
		if was, is := binary.NativeEndian.Uint64(result), binary.NativeEndian.Uint64(word); c.Status != verbs.Success || was != 40 || is != 42 {
			t.Errorf("fetch-and-add: %v, from %d to %d", c.Status, was, is)
		}
		check(client.Close())
		if c := must(server.cq.Wait(ctx)); c.Status != verbs.WRFlushErr {
			t.Errorf("the peer's receive ended with %v", c.Status)
		}
	})
}

func TestConnectFails(t *testing.T) {
	onEachTransport(t, func(t *testing.T, ctx context.Context, dev *device.Device, l *device.Listener) {
		fails := func(ctx context.Context, to netip.AddrPort, data []byte, want error) []byte {
			t.Helper()
			reply, err := newConnectEnd(dev).Connect(ctx, to, data)
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
			return reply
		}
		go func() { check(must(l.Next(ctx)).Reject([]byte("busy"))) }()
		if reply := fails(ctx, l.Addr(), nil, syscall.ECONNREFUSED); !bytes.HasPrefix(reply, []byte("busy")) {
			t.Errorf("the refusal says %q", reply)
		}
		fails(ctx, l.Addr(), make([]byte, 509), syscall.EINVAL)
		fails(ctx, netip.MustParseAddrPort("192.0.2.1:1"), nil, syscall.ETIMEDOUT) // the device is private
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		fails(cancelled, l.Addr(), nil, context.Canceled)
		check(l.Close())
		fails(ctx, l.Addr(), nil, syscall.ECONNREFUSED)
		if _, err := l.Next(ctx); !errors.Is(err, device.ErrClosed) {
			t.Errorf("a closed listener gives %v", err)
		}
	})
}
