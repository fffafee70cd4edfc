package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gsiw/internal/ctlproto"
	"gsiw/internal/daemon"
	"gsiw/internal/doctor"
	"gsiw/internal/intercept"
	"gsiw/internal/observe"
	"gsiw/internal/spec"
	"gsiw/internal/sweep"
)

// problemsShown is how many reasons a failed run gives without --verbose.
const problemsShown = 5

type runFlags struct {
	daemonFlags
	nodes        string
	each, shared bool

	keepScheduler, restartSyscalls, noPtrace bool
	attach, programLog                       string
}

func (f *runFlags) register(cmd *cobra.Command) {
	f.daemonFlags.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.nodes, "nodes", "", "make a cluster of `N` machines, each with the devices, and run COMMAND on the first")
	flags.BoolVar(&f.each, "each", false, "run COMMAND on every node; the status is that of the first to fail")
	flags.BoolVar(&f.keepScheduler, "keep-scheduler", false, "leave the programs' scheduling policy alone, at a cost in latency")
	flags.BoolVar(&f.restartSyscalls, "restart-syscalls", false, "where ptrace cannot be used, add SA_RESTART to every signal handler, so that no verb fails with EINTR")
	flags.BoolVar(&f.noPtrace, "no-ptrace", false, "trace no program, so that a debugger from outside the run can attach to any")
	flags.SetInterspersed(false) // what follows COMMAND is its own
}

func newRunCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command on emulated RDMA devices",
		Long: "Run gives COMMAND and all its descendants the devices, and hides the machine's own.\n" +
			"It exits with COMMAND's status: 125 means a failure of its own, and 126 and 127\n" +
			"that COMMAND could not be run or found.",
		Example: "  gsiwd run -- ibv_devinfo\n" +
			"  gsiwd run --fault reset,after=100 --strict -- ./app\n" +
			"  gsiwd run --device siw --pcap out.pcapng -- make test\n" +
			"  gsiwd run --nodes 2 -- mpirun -H node0,node1 ./app\n" +
			"  gsiwd run --device rxe,mtu=1024,max_qp=16,without=srq+atomics -- ./app",
		Args: needCommand,
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd, args) },
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&flags.shared, "shared", false, "use one daemon for all your runs on this machine that have this flag, as under srun")
	cmd.Flags().StringVar(&flags.attach, "attach", "", "use the devices of the gsiwd serve at `SOCKET`")
	cmd.Flags().StringVar(&flags.programLog, sweep.LogFlag, "", "for sweep: say in `FILE` how each program that used a device ended")
	cmd.Flags().Lookup(sweep.LogFlag).Hidden = true
	return cmd
}

func needCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("%s needs a COMMAND, as in: %s -- ibv_devinfo", cmd.Name(), cmd.CommandPath())
	}
	return nil
}

func (f *runFlags) run(cmd *cobra.Command, args []string) error {
	if intercept.Nested() {
		if cmd.Flags().NFlag() > 0 {
			return errors.New("this is inside another gsiwd run, and Linux allows only one: give the flags to the outer one")
		}
		say("this is inside another gsiwd run, so %s gets the devices of that one", args[0])
		return intercept.Exec(args)
	}
	if f.shared {
		return f.runShared(cmd.Flags(), args)
	}
	return exitStatus(intercept.Supervise(func() int { return finish(f.start(cmd, args)) }))
}

// start runs in the supervisor alone, since a config file may be a pipe.
func (f *runFlags) start(cmd *cobra.Command, args []string) error {
	opts, err := f.options(args...)
	if err != nil {
		return err
	}
	command := f.command(args, opts)
	if file, err := createOutput(f.programLog); err != nil {
		return err
	} else if file != nil {
		command.Watcher = sweep.NewLog(file)
	}
	if !cmd.Flags().Changed("attach") {
		return f.supervise(opts, command)
	}
	if err := f.checkAttach(cmd.Flags()); err != nil {
		return err
	}
	return f.superviseAttached(command)
}

func (f *runFlags) command(args []string, opts daemon.Options) intercept.Options {
	return intercept.Options{Args: args, KeepScheduler: f.keepScheduler, RestartAll: f.restartSyscalls, NoPtrace: f.noPtrace, Log: opts.Log}
}

// supervise serves the command until it, and all that it left behind, has ended.
func (f *runFlags) supervise(opts daemon.Options, command intercept.Options) error {
	if opts.Nodes != nil {
		return f.superviseCluster(opts, command)
	}
	return withDaemon(opts, func(d *daemon.Daemon, socket string) error {
		command.Env, command.Changes = withSocket(socket), d.Watcher()
		return f.follow(d, opts, command.Args[0], func() (*intercept.Tree, error) { return intercept.Start(d, command) })
	})
}

// withDaemon calls use with a daemon and the path of its control socket.
func withDaemon(opts daemon.Options, use func(d *daemon.Daemon, socket string) error) (err error) {
	d, err := daemon.New(opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	intercept.RemoveAtDeath(d.Root())
	socket, err := d.Listen("")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, socket.Close()) }()
	return use(d, socket.Path)
}

// begin puts the rules in force, and returns the file for the report.
func (f *runFlags) begin(d *daemon.Daemon) (report *os.File, err error) {
	if err := f.inject(d); err != nil {
		return nil, err
	}
	if err := f.checks.createSARIF(d.Watcher() != nil); err != nil {
		return nil, err
	}
	if report, err = createOutput(f.report); err == nil {
		f.saySeed(texts(f.file.Faults)...)
	}
	return report, err
}

// follow starts the programs, and gives an account of them when the command has ended.
func (f *runFlags) follow(d *daemon.Daemon, opts daemon.Options, command string, start func() (*intercept.Tree, error)) error {
	report, err := f.begin(d)
	if err != nil {
		return err
	}
	tree, err := start()
	if err != nil {
		return err
	}
	status := tree.Wait()
	d.Conclude(status.Code != 0)
	unopened := slices.DeleteFunc(slices.Clone(devicesOf(opts)), func(s spec.Device) bool { return d.Opened(s.Card.Profile) })
	for _, advice := range doctor.MissingProviders(unopened, command) {
		say("%s", advice)
	}
	f.sayReasons(d, status.Code != 0)
	// The user's shell may go on now, and read the capture. Close reports a failure.
	_ = d.Flush()
	status = withFailure(status, f.judgeChecks(d.Findings(), status.Code != 0))
	status = withFailure(status, f.checks.publish(d.Findings()))
	tree.Detach(withFailure(status, f.account(d.Report(), report)))
	tree.WaitAll()
	return nil
}

func (f *runFlags) sayReasons(d *daemon.Daemon, failed bool) {
	if f.verbose {
		sayRepeats(d.Problems())
	} else if failed {
		sayProblems(d.Problems())
	}
}

// withSocket returns the environment in which inject, clear and status find the daemon.
func withSocket(path string) []string {
	prefix := ctlproto.SocketVariable + "="
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, prefix) })
	return append(env, prefix+path)
}

// withFailure prints err, if any, and has it fail a command that succeeded.
func withFailure(status intercept.Status, err error) intercept.Status {
	if code := finish(err); status.Code == 0 {
		status.Code = code
	}
	return status
}

// sayProblems gives the last reasons: the first are mostly those of libraries that probe.
func sayProblems(problems []observe.Problem) {
	problems = observe.Alike(problems)
	if earlier := len(problems) - problemsShown; earlier > 0 {
		say("after %d other problems, which -v shows:", earlier)
		problems = problems[earlier:]
	}
	for _, p := range problems {
		say("%v", p)
	}
}

// sayRepeats gives the counts of problems that the log has shown only once.
func sayRepeats(problems []observe.Problem) {
	for _, p := range problems {
		if p.Count > 1 {
			say("%v", p)
		}
	}
}
