package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/node"
	"gsiw/internal/intercept"
	"gsiw/internal/intercept/keeper"
	"gsiw/internal/intercept/launcher"
)

// SSH is the name under which gsiwd is to call RemoteShell.
const SSH = "ssh"

// On runs a command on a node of the cluster that this process is in, with this
// process's files and environment. It passes signals on, and returns the exit code.
func On(name string, args []string) (int, error) {
	signals, _ := intercept.FirstSignals()
	return remote{host: name, command: node.Command{Args: args, Env: os.Environ(), Signals: signals, Numbers: keeper.Inherited()}}.run()
}

// RemoteShell is On for the arguments of ssh(1).
func RemoteShell(args []string) (int, error) {
	r, err := parseSSH(args)
	if err != nil {
		return 0, err
	}
	return r.run()
}

type remote struct {
	host    string
	command node.Command
	noInput bool
	// background is for ssh -f, which does not wait.
	background bool
}

// parseSSH heeds the options that change what a command sees, and skips the rest.
func parseSSH(args []string) (r remote, err error) {
	const withValue = "BbcDEeFIiJLlmOoPpQRSWw"
	for len(args) > 0 && (r.host == "" || strings.HasPrefix(args[0], "-")) {
		word := args[0]
		args = args[1:]
		letters, isOption := strings.CutPrefix(word, "-")
		if !isOption {
			r.host = word[strings.LastIndex(word, "@")+1:]
			continue
		}
		if i := strings.IndexAny(letters, withValue); i >= 0 {
			if i == len(letters)-1 && len(args) > 0 {
				args = args[1:]
			}
			letters = letters[:i+1]
		}
		if strings.ContainsAny(letters, "DLNRWs") {
			return r, fmt.Errorf("%s: in a cluster, ssh only runs commands", word)
		}
		r.background = r.background || strings.Contains(letters, "f")
		r.noInput = r.noInput || strings.ContainsAny(letters, "fn")
	}
	if r.host == "" {
		return r, errors.New("usage: ssh NODE [COMMAND]")
	}
	shell := cmp.Or(os.Getenv("SHELL"), "/bin/sh")
	r.command = node.Command{Args: []string{shell}, Env: withVariable(os.Environ(), "SHELL", shell), Numbers: []int{unix.Stdin, unix.Stdout, unix.Stderr}}
	if len(args) > 0 {
		r.command.Args = append(r.command.Args, "-c", strings.Join(args, " "))
	}
	return r, nil
}

func (r remote) run() (int, error) {
	hostfile, here := os.Getenv(hostfileVariable), os.Getenv(nodeVariable)
	if hostfile == "" {
		return 0, errors.New("there are no nodes here: this works inside gsiwd run --nodes, and needs its $" + hostfileVariable)
	}
	dir := directory(filepath.Dir(hostfile))
	name, err := dir.resolve(r.host, here)
	if err != nil {
		return 0, err
	}
	stdin := unix.Stdin
	if r.noInput {
		if stdin, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return 0, err
		}
	}
	r.command.From, r.command.Detached = dir.socket(here), r.background
	r.command.Dir, _ = unix.Getwd()
	signals := make(chan os.Signal, launcher.LastSignal)
	keeper.Catch(signals)
	defer signal.Stop(signals)
	j, err := dir.start(name, r.command, stdin)
	if err != nil || r.background {
		return 0, err
	}
	keeper.DropInherited(false)
	go func() {
		for sig := range signals {
			_ = j.Send(sig.(unix.Signal)) // it may have ended
		}
	}()
	status, powered := j.wait(func(unix.Signal) {})
	// If our own node is going down too, as at the end of a run, there is nothing to tell.
	if _, ours := os.Stat(r.command.From); !powered && ours == nil {
		return status.Code, fmt.Errorf("%s %w", name, ErrDown)
	}
	return status.Code, nil
}

// resolve returns the node that a name or an address stands for, on the node here.
func (d directory) resolve(host, here string) (string, error) {
	if host == "localhost" || host == "127.0.0.1" {
		host = here
	}
	addresses, err := os.ReadFile(d.addresses())
	if err != nil {
		return "", err
	}
	var names []string
	for line := range strings.Lines(string(addresses)) {
		words := strings.Fields(line)
		if len(words) > 2 { // a first NIC, which has the node's own name
			names = append(names, words[1])
		}
		if slices.Contains(words, strings.ToLower(host)) {
			return names[len(names)-1], nil
		}
	}
	const listed = 8
	if len(names) > listed {
		names = []string{names[0], names[1], "...", names[len(names)-1]}
	}
	return "", fmt.Errorf("there is no node %q; choose from %s", host, strings.Join(names, ", "))
}
