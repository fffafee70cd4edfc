package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"gsiw/internal/check"
	"gsiw/internal/config"
	"gsiw/internal/spec"
)

// foundStatus is that of a command that succeeded in spite of a finding, as under ThreadSanitizer.
const foundStatus = 66

// checkFlags ask for checking.
type checkFlags struct {
	check bool
	allow []string
	sarif string

	sarifFile *os.File
}

func (f *checkFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.check, "check", false, "name the bugs that only a real NIC would show, and be the least kind NIC allowed (see gsiwd checks)")
	flags.StringArrayVar(&f.allow, "allow", nil, "make no findings of one kind: `CODE`[,comm=NAME]")
	flags.StringVar(&f.sarif, "sarif", "", "save the findings of --check in `FILE`, as SARIF")
	_ = cmd.RegisterFlagCompletionFunc("allow", cobra.FixedCompletions(check.Codes(), cobra.ShellCompDirectiveNoFileComp))
}

// options returns nil if nothing is to be checked.
func (f *checkFlags) options(file *config.File, devices []spec.Device) (*check.Options, error) {
	f.check = f.check || file.Check
	opts := &check.Options{
		Seed: file.Seed.Value, OnlyFork: !f.check,
		NoCopyOnFork: lacksCopyOnFork(devices),
		Tell:         func(found check.Finding) { say("%v", found) },
	}
	for _, text := range append(texts(file.Allow), f.allow...) {
		a, err := check.ParseAllowance(text)
		if err != nil {
			return nil, fmt.Errorf("--allow: %w", err)
		}
		opts.Allow = append(opts.Allow, a)
	}
	if !f.check && !opts.NoCopyOnFork {
		return nil, nil
	}
	return opts, nil
}

func lacksCopyOnFork(devices []spec.Device) bool {
	return slices.ContainsFunc(devices, func(d spec.Device) bool { return d.NoCopyOnFork })
}

// judgeChecks ends a run, and says how to repeat it if that may be wanted.
func (f *daemonFlags) judgeChecks(findings []check.Finding, failed bool) error {
	err := judgeFindings(findings, f.strict, say)
	if f.checks.check && f.randomSeed && (failed || err != nil) {
		say("--check was the least kind NIC allowed; to repeat its choices, add --seed %d", f.file.Seed.Value)
	}
	return err
}

// judgeFindings gives the counts of findings, and returns the status that they call for.
func judgeFindings(findings []check.Finding, strict bool, tell func(format string, args ...any)) error {
	errors := 0
	for _, f := range findings {
		if f.Severity == check.Error {
			errors++
		}
		if f.Count > 1 {
			tell("%s (%d times)", f.Title(), f.Count)
		}
	}
	if len(findings) > 0 {
		tell("found %s and %s; gsiwd checks CODE explains one", counted(errors, "error"), counted(len(findings)-errors, "warning"))
	}
	if errors > 0 || strict && len(findings) > 0 {
		return exitStatus(foundStatus)
	}
	return nil
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func newChecksCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "checks [CODE]",
		Short:     "List what --check can find, or explain one code",
		Example:   "  gsiwd checks\n  gsiwd checks buffer-changed",
		ValidArgs: check.Codes(),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("checks takes one CODE, and was given %d", len(args))
			} else if len(args) == 1 {
				rule, err := check.Lookup(args[0])
				if err == nil {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s (%s)\n\n%s", rule.Code, rule.Severity, rule.Manual())
				}
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, r := range check.Rules {
				_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", r.Code, r.Severity, r.Summary) // Flush reports a failure
			}
			return table.Flush()
		},
	}
}
