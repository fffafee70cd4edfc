package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"gsiw/internal/daemon"
	"gsiw/internal/intercept"
	"gsiw/internal/shared"
)

// ownFlags are those in which the runs that share a daemon may differ.
var ownFlags = []string{"shared", "keep-scheduler", "restart-syscalls", "no-ptrace"}

// runShared is run --shared. It is called in the front, in the supervisor and, for
// the first run on a machine, in the daemon.
func (f *runFlags) runShared(flags *pflag.FlagSet, args []string) error {
	lobby, isDaemon := shared.Open()
	opts, terms, err := f.sharedOptions(flags, args)
	if isDaemon {
		return f.serveShared(lobby, opts, terms, err)
	} else if err != nil {
		return err
	}
	member, err := shared.Join(terms)
	if err != nil {
		return err
	}
	code := intercept.Supervise(func() int {
		defer member.Leave(false)
		intercept.RemoveAtDeath(filepath.Dir(member.Socket))
		// The rules and the account of them are the daemon's.
		visitor := runFlags{attach: member.Socket}
		return finish(visitor.superviseAttached(f.command(args, opts)))
	})
	return exitStatus(cmp.Or(code, member.Leave(code != 0)))
}

// sharedOptions also returns all that the runs must agree on, as text.
func (f *runFlags) sharedOptions(flags *pflag.FlagSet, args []string) (opts daemon.Options, terms string, err error) {
	if info, err := os.Stat(f.configPath); err == nil && !info.Mode().IsRegular() {
		return opts, "", fmt.Errorf("the shared daemon reads %s too, so it must be a regular file", f.configPath)
	}
	if opts, err = f.options(args...); err != nil {
		return opts, "", err
	} else if len(opts.Nodes) > 0 || flags.Changed("attach") {
		return opts, "", errors.New("--shared is for real machines, and goes with neither nodes nor --attach")
	}
	var words []string
	flags.Visit(func(flag *pflag.Flag) {
		if !slices.Contains(ownFlags, flag.Name) {
			words = append(words, spell(flag)...)
		}
	})
	// Machines often share a file system.
	host, err := os.Hostname()
	for _, path := range []*string{&opts.Trace, &opts.Pcap, &f.report, &f.checks.sarif} {
		*path = strings.ReplaceAll(*path, "%h", host)
	}
	return opts, cmp.Or(strings.Join(words, " "), "none"), err
}

func (f *runFlags) serveShared(lobby *shared.Lobby, opts daemon.Options, terms string, err error) error {
	served := false
	if err == nil {
		err = withDaemon(opts, func(d *daemon.Daemon, socket string) error {
			report, err := f.begin(d)
			if served = err == nil; !served {
				return err
			}
			lobby.Serve(socket, terms, func() { f.sayReasons(d, true) })
			return cmp.Or(f.checks.saveSARIF(d.Findings()), f.account(d.Report(), report), judgeFindings(d.Findings(), f.strict, func(string, ...any) {}))
		})
	}
	if served {
		lobby.Close(finish(err))
	} else {
		lobby.Refuse(err)
	}
	return nil
}
