package device_test

import (
	"context"
	"fmt"
	"log"

	"gsiw/device"
	"gsiw/verbs"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Two QPs of one device exchange a message, although its first packet is lost.
func Example() {
	dev := must(device.Open(device.Config{}))
	defer func() { check(dev.Close()) }()

	cq := must(dev.NewCQ(16))
	a := must(dev.NewQP(device.QPConfig{SendCQ: cq, RecvCQ: cq}))
	b := must(dev.NewQP(device.QPConfig{SendCQ: cq, RecvCQ: cq}))
	check(a.Pair(dev.Addr(), b.Num()))
	check(b.Pair(dev.Addr(), a.Num()))

	out, in := []byte("hello"), make([]byte, 64)
	source, sink := must(dev.Register(out, 0)), must(dev.Register(in, verbs.LocalWrite))

	check(dev.Inject("drop"))
	check(b.PostRecv(verbs.RecvWR{SGEs: sink.Slice(0, len(in))}))
	check(a.PostSend(verbs.SendWR{Opcode: verbs.Send, Flags: verbs.Signaled, SGEs: source.Slice(0, len(out))}))

	received := must(cq.Wait(context.Background()))
	fmt.Printf("recv: %v %q\n", received.Status, in[:received.Length])
	fmt.Println("send:", must(cq.Wait(context.Background())).Status)
	// Output:
	// recv: SUCCESS "hello"
	// send: SUCCESS
}
