package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gsiw/internal/spec"
	"gsiw/internal/sweep"
)

// cleanRunFlags are the flags of run that a sweep gives to its clean run alone.
var cleanRunFlags = []string{"pcap", "trace", "strict"}

// notPassedOn are the flags of run that a sweep acts on itself.
var notPassedOn = []string{"report", "sarif", "seed"}

const maxSeeds = 100_000

type sweepFlags struct {
	runFlags
	ofRun  []string // the names of the flags that are run's
	opts   sweep.Options
	depths []uint
	json   bool
	junit  string
	only   []string
}

func newSweepCommand() *cobra.Command {
	var f sweepFlags
	cmd := &cobra.Command{
		Use:   "sweep [flags] -- COMMAND...",
		Short: "Run a command once for each point at which its device could fail",
		Long: "Sweep runs COMMAND once to learn which verbs and work requests it uses. It then runs it\n" +
			"with each of those calls failing, and with a reset, a lost port, flaps, lost packets and\n" +
			"a completion error at several depths; with --nodes, also a partition, a kill and a freeze\n" +
			"of each node. It exits with 1 if a program ever crashed or hung, names it, and prints\n" +
			"the gsiwd run line that makes it happen again. With --check, an error is a failure too,\n" +
			"and several seeds are tried with no fault.",
		Example: "  gsiwd sweep -- ./app\n  gsiwd sweep --only comm=server -- ./test.sh\n  gsiwd sweep --device siw --depth 0,1000 --junit sweep.xml -- ./app",
		Args:    needCommand,
		RunE:    func(cmd *cobra.Command, args []string) error { return f.sweep(cmd, args) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.VisitAll(func(flag *pflag.Flag) { f.ofRun = append(f.ofRun, flag.Name) })
	flags.StringArrayVar(&f.only, "only", nil, "keep the faults to what `SELECTORS` pick: comm=NAME, node=NAME or dev=NAME")
	flags.DurationVar(&f.opts.Outage, "outage", 3*time.Second, "how long a long flap, a partition and a freeze last")
	flags.IntVar(&f.opts.Seeds, "seeds", 5, "with --check, also try `N` more seeds with no fault")
	flags.IntVar(&f.opts.MaxRuns, "max-runs", 200, "try at most `N` faults")
	flags.IntVarP(&f.opts.Jobs, "jobs", "j", 1, "make `N` runs at once, if COMMAND shares no ports or files with itself")
	flags.DurationVar(&f.opts.Timeout, "timeout", 0, "call a run hung after this long (default: ten times the clean run, plus 10s)")
	flags.UintSliceVar(&f.depths, "depth", nil, "let `N,...` work requests pass before each device fault (default: five, from first to last)")
	flags.Lookup("depth").DefValue = ""
	flags.BoolVar(&f.json, "json", false, "print every result as JSON")
	flags.StringVar(&f.junit, "junit", "", "also write the results to `FILE`, as JUnit XML")
	return cmd
}

func (f *sweepFlags) sweep(cmd *cobra.Command, command []string) error {
	if err := f.prepare(cmd.Flags(), command); err != nil {
		return err
	}
	junit, err := createOutput(f.junit)
	if err != nil {
		return err
	}
	clean, err := createOutput(f.report)
	if err != nil {
		return err
	}
	if err := f.checks.createSARIF(f.opts.Check); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	report, err := sweep.Run(ctx, f.opts)
	if report == nil {
		return err
	}
	write := report.WriteText
	if f.json {
		write = report.WriteJSON
	}
	if err = errors.Join(err, write(os.Stdout), saveReport(clean, report.Clean), f.checks.publish(report.Checked())); junit != nil {
		err = errors.Join(err, report.WriteJUnit(junit), junit.Close())
	}
	if err == nil && len(report.Findings()) > 0 {
		return exitStatus(1)
	}
	return err
}

// prepare checks the flags, and completes f.opts from them.
func (f *sweepFlags) prepare(flags *pflag.FlagSet, command []string) error {
	if info, err := os.Stat(f.configPath); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("each run of a sweep reads %s, so it must be a regular file", f.configPath)
	}
	opts, err := f.options()
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(opts.Devices, func(d spec.Device) bool { return d.Listen.IsValid() }):
		return errors.New("each run of a sweep has its own private devices, so leave out listen=")
	case f.file.Trace != "":
		return fmt.Errorf("each run of a sweep would overwrite the trace that %s names; --trace records the clean run", f.configPath)
	case flags.Changed("seeds") && !f.checks.check:
		return errors.New("--seeds needs --check, without which a seed changes nothing")
	case f.opts.Seeds < 0 || f.opts.Seeds > maxSeeds:
		return fmt.Errorf("--seeds must be from 0 to %d", maxSeeds)
	case f.opts.MaxRuns < 1 || f.opts.Jobs < 1 || f.opts.Timeout < 0 || f.opts.Outage <= 0:
		return errors.New("--max-runs, --jobs, --outage and --timeout must be above zero")
	}
	o := &f.opts
	o.Command, o.Progress = command, os.Stderr
	o.Env = append(os.Environ(), annotateVariable+"=") // the sweep publishes each finding once
	flags.Visit(func(flag *pflag.Flag) {
		if slices.Contains(cleanRunFlags, flag.Name) {
			o.CleanFlags = append(o.CleanFlags, spell(flag)...)
		} else if slices.Contains(f.ofRun, flag.Name) && !slices.Contains(notPassedOn, flag.Name) {
			o.Flags = append(o.Flags, spell(flag)...)
		}
	})
	o.Seed, o.Seeded = opts.Seed, flags.Changed("seed") || f.needsSeed(texts(f.file.Faults)...)
	if o.Check = f.checks.check; !o.Check {
		o.Seeds = 0
	}
	if len(f.only) > 0 {
		only, err := sweep.ParseOnly(strings.Join(f.only, ","))
		if err != nil {
			return fmt.Errorf("--only: %w", cmp.Or(errors.Unwrap(err), err))
		}
		o.Only = &only
	}
	for _, depth := range slices.Compact(slices.Sorted(slices.Values(f.depths))) {
		o.Depths = append(o.Depths, uint64(depth))
	}
	o.Gsiwd, err = os.Executable()
	return err
}

// spell returns the arguments that give a flag its value.
func spell(flag *pflag.Flag) (args []string) {
	name := "--" + flag.Name
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		for _, value := range list.GetSlice() {
			args = append(args, name, value)
		}
		return args
	}
	return []string{name + "=" + flag.Value.String()}
}
