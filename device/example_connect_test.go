package device_test

import (
	"context"
	"fmt"

	"gsiw/device"
	"gsiw/verbs"
)

// A client connects by address, and sends a message. With verbs.RoCE the code is the same.
func ExampleQP_Connect() {
	ctx := context.Background()
	dev := must(device.Open(device.Config{Transport: verbs.IWARP}))
	defer func() { check(dev.Close()) }()
	listener := must(dev.Listen(0))

	go func() {
		cq := must(dev.NewCQ(16))
		qp := must(dev.NewQP(device.QPConfig{SendCQ: cq, RecvCQ: cq}))
		must(qp.Connect(ctx, listener.Addr(), []byte("greeter")))
		check(qp.PostSend(verbs.SendWR{Opcode: verbs.Send, Flags: verbs.Inline, Data: []byte("hello")}))
	}()

	request := must(listener.Next(ctx))
	cq := must(dev.NewCQ(16))
	qp := must(dev.NewQP(device.QPConfig{SendCQ: cq, RecvCQ: cq}))
	in := make([]byte, 64)
	check(qp.Init())
	check(qp.PostRecv(verbs.RecvWR{SGEs: must(dev.Register(in, verbs.LocalWrite)).Slice(0, len(in))}))
	check(request.Accept(qp, nil))

	received := must(cq.Wait(ctx))
	fmt.Printf("%s says %s\n", request.Data, in[:received.Length])
	// Output: greeter says hello
}
