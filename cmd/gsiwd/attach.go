package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"gsiw/control"
	"gsiw/internal/attach"
	"gsiw/internal/check"
	"gsiw/internal/ctlproto"
	"gsiw/internal/daemon"
	"gsiw/internal/intercept"
)

// attachFlags are the flags that a run still has a use for when the daemon is another's.
var attachFlags = []string{"attach", "fault", "config", "strict", "report", "sarif", "verbose", "keep-scheduler", "restart-syscalls", "no-ptrace"}

func (f *runFlags) checkAttach(flags *pflag.FlagSet) (err error) {
	if len(f.file.Devices) > 0 || f.file.Nodes != nil || f.file.Seed.Set || f.file.Trace != "" || f.file.Check || len(f.file.Allow) > 0 {
		err = fmt.Errorf("with --attach, %s may hold only faults; give the rest to gsiwd serve", f.configPath)
	}
	flags.Visit(func(flag *pflag.Flag) {
		if !slices.Contains(attachFlags, flag.Name) {
			err = fmt.Errorf("--%s does not go with --attach; give it to gsiwd serve", flag.Name)
		}
	})
	return err
}

// superviseAttached is supervise on the devices of a `gsiwd serve`.
func (f *runFlags) superviseAttached(opts intercept.Options) error {
	socket, err := filepath.Abs(f.attach) // the command may change its directory
	if err != nil {
		return err
	}
	kernel, err := dialKernel(socket)
	if err != nil {
		return err
	}
	defer kernel.Close()
	if err := f.checks.createSARIF(kernel.Watcher() != nil); err != nil {
		return err
	}
	report, err := createOutput(f.report)
	if err != nil {
		return err
	}
	v := visit{flags: f, client: control.Client{Socket: socket}}
	if err := v.begin(); err != nil {
		return err
	}
	opts.Env, opts.KernelLost, opts.Changes = withSocket(socket), kernel.Lost(), kernel.Watcher()
	tree, err := intercept.Start(kernel, opts)
	if err != nil {
		return errors.Join(err, v.clear())
	}
	status := tree.Wait()
	if opts.Changes != nil {
		status = withFailure(status, v.judgeChecks(kernel))
	}
	tree.Detach(withFailure(status, v.end(report)))
	tree.WaitAll()
	return nil
}

func dialKernel(socket string) (*attach.Client, error) {
	conn, err := ctlproto.Dial(context.Background(), socket)
	if err != nil {
		return nil, err
	}
	if _, err := ctlproto.Call(conn, ctlproto.Request{Op: ctlproto.Attach}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return attach.NewClient(conn)
}

// A visit is the part that one attached run has in a daemon's faults and counts.
type visit struct {
	flags  *runFlags
	client control.Client
	ids    []uint64 // of the run's own rules, which leave with it
	before uint64   // completions
}

func (v *visit) begin() (err error) {
	if v.flags.strict {
		status, err := v.client.Status(context.Background())
		if err != nil {
			return err
		}
		v.before = completions(status)
	}
	if rules := texts(v.flags.file.Faults); len(rules) > 0 {
		v.ids, err = v.client.Inject(context.Background(), rules...)
	}
	return err
}

func (v *visit) end(report *os.File) error {
	if len(v.ids) == 0 && report == nil && !v.flags.strict {
		return nil
	}
	status, err := v.client.Status(context.Background())
	if err != nil {
		return err
	}
	var own []control.Rule
	var remaining []uint64
	for _, r := range status.Rules {
		if slices.Contains(v.ids, r.ID) {
			own, remaining = append(own, r), append(remaining, r.ID)
		}
	}
	v.ids = remaining
	summarise(own, say, warn)
	return errors.Join(v.clear(), saveReport(report, status), v.flags.judge(own, completions(status)-v.before))
}

// judgeChecks repeats the findings that the daemon has logged for this run's processes.
func (v *visit) judgeChecks(kernel *attach.Client) error {
	status, err := v.client.Status(context.Background())
	if err != nil {
		return err
	}
	var own []check.Finding
	for _, f := range status.Findings {
		if i := slices.IndexFunc(f.PIDs, kernel.Checked); i >= 0 {
			f.PID, f.Count = f.PIDs[i], 1 // the count is that of all runs
			own = append(own, daemon.FindingOf(f))
			say("%v", own[len(own)-1])
		}
	}
	return cmp.Or(v.flags.checks.publish(own), judgeFindings(own, v.flags.strict, say))
}

func (v *visit) clear() (err error) {
	if len(v.ids) > 0 {
		_, err = v.client.Clear(context.Background(), v.ids...)
	}
	return err
}
