// Package control injects faults into a running gsiwd and reads its status.
// It speaks the JSON protocol of docs/control.md. Tests will find package
// controltest shorter.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"gsiw/internal/ctlproto"
)

// Client talks to one daemon. It holds no connection between calls, and may
// be used concurrently.
type Client struct {
	// Socket is the path of the daemon's socket. If it is empty, the client
	// uses GSIWD_SOCKET, which `gsiwd run` sets for its command.
	Socket string
}

// Inject puts all the rules in force, or none of them, and returns their ids.
func (c Client) Inject(ctx context.Context, rules ...string) ([]uint64, error) {
	reply, err := c.call(ctx, ctlproto.Request{Op: ctlproto.Inject, Rules: rules})
	return reply.IDs, err
}

// Clear removes the rules with the given ids, or all rules if there are no ids.
// It ends what they still do, and returns the ids that it removed.
func (c Client) Clear(ctx context.Context, ids ...uint64) ([]uint64, error) {
	reply, err := c.call(ctx, ctlproto.Request{Op: ctlproto.Clear, IDs: ids})
	return reply.IDs, err
}

// Status returns the state of the daemon at one instant.
func (c Client) Status(ctx context.Context) (*Status, error) {
	reply, err := c.call(ctx, ctlproto.Request{Op: ctlproto.Status})
	if err != nil {
		return nil, err
	}
	status := new(Status)
	if err := json.Unmarshal(reply.Status, status); err != nil {
		return nil, fmt.Errorf("reading the daemon's status: %w", err)
	}
	return status, nil
}

func (c Client) call(ctx context.Context, request ctlproto.Request) (ctlproto.Reply, error) {
	socket := c.Socket
	if socket == "" {
		socket = os.Getenv(ctlproto.SocketVariable)
	}
	if socket == "" {
		return ctlproto.Reply{}, errors.New("no daemon to talk to: run this inside `gsiwd run`, or name the socket of a `gsiwd serve`")
	}
	conn, err := ctlproto.Dial(ctx, socket)
	if err != nil {
		return ctlproto.Reply{}, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	reply, err := ctlproto.Call(conn, request)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("waiting for the daemon at %s: %w", socket, ctx.Err())
	}
	return reply, err
}
