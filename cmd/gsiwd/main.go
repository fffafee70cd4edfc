// Command gsiwd is an RDMA NIC, and the kernel in front of it, in one
// unprivileged process.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gsiw/internal/cluster"
	"gsiw/internal/intercept"
)

// exitStatus is the error of a command that has said all there is to say, and
// only has a status to exit with. Any other error is printed, and gives 125.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	if len(os.Args) > 0 && filepath.Base(os.Args[0]) == cluster.SSH {
		os.Exit(remoteShell(os.Args[1:]))
	}
	os.Exit(finish(newRootCommand().Execute()))
}

// finish returns the status for a command's result, having printed its error.
func finish(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	say("%v", err)
	return intercept.ExitCode(err)
}

// say prints a line on standard error, which gsiwd shares with COMMAND.
func say(format string, args ...any) { fmt.Fprintf(os.Stderr, "gsiwd: "+format+"\n", args...) }

func warn(format string, args ...any) { say("warning: "+format, args...) }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "gsiwd",
		Short: "An RDMA NIC in one unprivileged process",
		Long: "gsiwd stands in for the kernel and an RDMA NIC, so that unmodified programs run\n" +
			"without either. It speaks RoCEv2 and iWARP, and it fails on request.",
		Example: "  gsiwd demo                                    # see what an RDMA NIC does\n" +
			"  gsiwd run -- make test                        # the tests see rxe0\n" +
			"  gsiwd run --fault reset,after=100 -- ./app    # the device resets under load",
		Version:       version(),
		Args:          unknownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.Flags().Bool("version", false, "print the version") // without cobra's -v, which is run's --verbose
	root.SetFlagErrorFunc(badFlag)
	root.AddCommand(
		newRunCommand(),
		newOnCommand(),
		newServeCommand(),
		newInjectCommand(),
		newClearCommand(),
		newStatusCommand(),
		newSweepCommand(),
		newChecksCommand(),
		newDoctorCommand(),
		newExplainCommand(),
		newDemoCommand(),
	)
	return root
}

func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			names = append(names, cmd.Name())
		}
	}
	return fmt.Errorf("unknown command %q; choose from %s", args[0], strings.Join(names, ", "))
}

func badFlag(cmd *cobra.Command, err error) error {
	if _, unknown := errors.AsType[*pflag.NotExistError](err); !unknown {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			names = append(names, "--"+f.Name)
		}
	})
	return fmt.Errorf("%w; %s takes %s", err, cmd.CommandPath(), strings.Join(names, ", "))
}
