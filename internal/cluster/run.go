package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/conduit"
	"gsiw/internal/cluster/node"
	"gsiw/internal/ctlproto"
	"gsiw/internal/intercept"
	"gsiw/internal/intercept/keeper"
	"gsiw/internal/intercept/launcher"
)

// ErrDown is the error for a node that has been killed.
var ErrDown = errors.New("is down")

// powerCut is the status of a command whose node has been killed.
var powerCut = intercept.Status{Code: 128 + int(unix.SIGKILL), Signal: unix.SIGKILL}

// job is a command on a node.
type job struct {
	conduit.Conn
	pid int
}

// start runs a command on a node. Its descriptors are ours of the same numbers,
// except for standard input.
func (d directory) start(name string, c node.Command, stdin int) (*job, error) {
	conn, err := ctlproto.Dial(context.Background(), d.socket(name))
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, fmt.Errorf("%s %w", name, ErrDown)
	} else if err != nil {
		return nil, err
	}
	c.Env, c.Umask = withVariable(c.Env, nodeVariable, name), umask()
	fds := slices.Clone(c.Numbers)
	if i := slices.Index(fds, unix.Stdin); i >= 0 {
		fds[i] = stdin
	}
	j := &job{Conn: conduit.Conn{UnixConn: conn}}
	var first node.Event
	if err = j.Send(c, fds...); err == nil {
		_, err = j.Receive(&first)
	}
	if j.pid = first.PID; j.pid != 0 {
		return j, nil
	}
	_ = j.Close()
	if err != nil {
		return nil, fmt.Errorf("%s %w", name, ErrDown)
	}
	return nil, fmt.Errorf("%s: %s", name, first.Failure)
}

// umask is read from /proc, since the system call would change it under other threads.
func umask() (mask int) {
	status, _ := os.ReadFile("/proc/self/status")
	_, _ = fmt.Sscanf(string(status[slices.Index(status, '\n')+1:]), "Umask: %o", &mask)
	return mask
}

// wait returns how the command ended, and false if its node lost power first.
func (j *job) wait(stopped func(unix.Signal)) (intercept.Status, bool) {
	defer func() { _ = j.Close() }()
	for {
		var e node.Event
		if _, err := j.Receive(&e); err != nil {
			return powerCut, false
		} else if !e.Status.Stopped() {
			return intercept.StatusOf(e.Status), true
		}
		stopped(e.Status.StopSignal())
	}
}

// Run starts the command on the first node or on each, with the environment env.
// When all those have ended so does the cluster, with the status of the first to fail.
func (c *Cluster) Run(env []string, each bool) (*intercept.Tree, error) {
	names := c.names()
	if !each {
		names = names[:1]
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer func() { _ = null.Close() }()
	statuses := make(chan intercept.Status, len(names))
	var jobs []*job
	c.mu.Lock() // a node that came back now would be in another session than the group
	defer c.mu.Unlock()
	err = c.machines.Launch(func(group int, signals launcher.Inherited) (pids []int, err error) {
		command := node.Command{Args: c.opts.Args, Env: c.environment(env), Signals: signals, Numbers: keeper.Inherited(), Group: group}
		stdin := unix.Stdin
		for _, name := range names {
			j, failure := c.dir.start(name, command, stdin)
			if err = failure; errors.Is(err, ErrDown) {
				statuses <- powerCut
				continue
			} else if err != nil {
				return nil, err
			}
			jobs, pids, stdin = append(jobs, j), append(pids, j.pid), int(null.Fd())
		}
		if len(jobs) == 0 {
			return nil, err
		}
		return pids, nil
	})
	if err != nil {
		return nil, err
	}
	for i, j := range jobs {
		go func() {
			status, _ := j.wait(func(sig unix.Signal) {
				if i == 0 {
					c.machines.Stopped(sig)
				}
			})
			statuses <- status
		}()
	}
	go func() {
		var result intercept.Status
		for range names {
			if status := <-statuses; result.Code == 0 {
				result = status
			}
		}
		c.end(result)
	}()
	return c.machines.Tree, nil
}
