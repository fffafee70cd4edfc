package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"gsiw/control"
	"gsiw/internal/attach"
	"gsiw/internal/ctlproto"
	"gsiw/internal/fault"
	"gsiw/reset"
)

// Control is a daemon's control socket.
type Control struct {
	// Path is where it listens.
	Path string

	daemon   *Daemon
	server   *ctlproto.Server
	ctx      context.Context // ends each attachment
	cancel   func()
	attached atomic.Int32
}

// Listen serves a control socket at path or, if that is empty, among the
// daemon's temporary files. Close it before the daemon.
func (d *Daemon) Listen(path string) (c *Control, err error) {
	if path == "" {
		path = filepath.Join(d.Root(), "socket")
	}
	c = &Control{Path: path, daemon: d}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if c.server, err = ctlproto.Listen(path, c); err != nil {
		c.cancel()
		return nil, err
	}
	return c, nil
}

// Drain removes every device, and waits until the attached programs have
// left or ctx is done.
func (c *Control) Drain(ctx context.Context) {
	c.daemon.rack.Do(func() {
		for _, dev := range c.daemon.devices() {
			dev.Reset(reset.Request{Remove: true})
		}
	})
	for c.attached.Load() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// Close removes the socket and cuts off whoever is attached.
func (c *Control) Close() error {
	c.cancel()
	return c.server.Close()
}

// Attach implements ctlproto.Handler.
func (c *Control) Attach(conn *net.UnixConn) {
	log := c.daemon.log
	log.Info("a run has attached", zap.Int32("attached", c.attached.Add(1)))
	err := attach.Serve(c.ctx, conn, c.daemon, c.daemon.Watcher())
	log.Info("a run has left", zap.Int32("attached", c.attached.Add(-1)), zap.Error(err))
}

// Handle implements ctlproto.Handler.
func (c *Control) Handle(request ctlproto.Request) (reply ctlproto.Reply, err error) {
	switch request.Op {
	case ctlproto.Inject:
		reply.IDs, err = c.daemon.Inject(request.Rules...)
	case ctlproto.Clear:
		c.daemon.change(func() { reply.IDs, err = c.daemon.clear(request.IDs) })
	default:
		reply.Status, err = json.Marshal(c.daemon.Status())
	}
	return reply, err
}

// Inject puts all the rules in force, or none of them, and returns their ids.
func (d *Daemon) Inject(texts ...string) (ids []uint64, err error) {
	var added []*fault.Active
	d.change(func() { added, err = d.rack.Injector.Add(texts...) })
	for _, a := range added {
		ids = append(ids, uint64(a.ID))
		d.log.Info(fmt.Sprintf("fault %d (%v) is in force", a.ID, a.Rule))
	}
	return ids, err
}

// clear removes the rules with the given ids, or every rule. If one is not
// there it changes nothing.
func (d *Daemon) clear(ids []uint64) (cleared []uint64, err error) {
	rules := d.rules()
	for _, id := range ids {
		if !slices.ContainsFunc(rules, func(r control.Rule) bool { return r.ID == id }) {
			return nil, fmt.Errorf("there is no rule %d; `gsiwd status` lists the rules", id)
		}
	}
	for _, r := range rules {
		if len(ids) == 0 || slices.Contains(ids, r.ID) {
			d.rack.Injector.Clear(fault.ID(r.ID))
			r.Spent, r.Holding, r.Cleared = true, false, true
			d.cleared = append(d.cleared, r)
			cleared = append(cleared, r.ID)
		}
	}
	d.cleared = d.cleared[max(0, len(d.cleared)-fault.MaxRules):]
	return cleared, nil
}
