package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gsiw/control"
	"gsiw/internal/config"
	"gsiw/internal/daemon"
	"gsiw/internal/fault"
	"gsiw/internal/spec"
)

// rulesShown is how many rules that fired, and how many that did not, a summary lists.
const rulesShown = 20

// faultFlags ask for faults, and for an account of what they did.
type faultFlags struct {
	faults             []string
	seedText           string
	configPath, report string
	strict             bool

	// Set by load.
	file       config.File // with the flags merged in
	randomSeed bool
}

func (f *faultFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.faults, "fault", nil, "add a fault: `RULE` is ACTION[,key=value]..., as in reset,after=100 (see gsiwd help inject)")
	flags.StringVar(&f.seedText, "seed", "", "derive random faults, and the choices of --check, from `N` (default: chosen at random, and printed)")
	flags.StringVar(&f.configPath, "config", "", "read devices, faults, the seed and trace from a YAML `FILE`; flags add to it")
	flags.StringVar(&f.report, "report", "", "save the final status in `FILE`, as JSON")
	flags.BoolVar(&f.strict, "strict", false, "fail if a rule never fired, no work request completed, or --check gave a warning")
	_ = cmd.RegisterFlagCompletionFunc("fault", completeAction)
}

var completeAction = cobra.FixedCompletions(fault.Actions(), cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace)

// load reads the config file and checks the rules and the seed.
func (f *faultFlags) load() (err error) {
	if f.configPath != "" {
		file, err := config.Load(f.configPath, func(text string) error { _, err := spec.Parse(text); return err })
		if err != nil {
			return err
		}
		f.file = *file
	}
	for _, text := range f.faults {
		if _, err := fault.Parse(text); err != nil {
			return err
		}
		f.file.Faults = append(f.file.Faults, config.Entry{Text: text})
	}
	switch {
	case f.seedText != "":
		if f.file.Seed.Value, err = config.ParseSeed(f.seedText); err != nil {
			return fmt.Errorf("--seed: %w", err)
		}
	case !f.file.Seed.Set:
		// Short to type, and exact in any reader of JSON.
		f.file.Seed.Value, f.randomSeed = uint64(rand.Uint32()), true
	}
	return nil
}

func texts(entries []config.Entry) (all []string) {
	for _, e := range entries {
		all = append(all, e.Text)
	}
	return all
}

// needsSeed reports whether the rules cannot be repeated without being told the seed.
func (f *faultFlags) needsSeed(rules ...string) bool {
	return f.randomSeed && slices.ContainsFunc(rules, func(text string) bool {
		r, err := fault.Parse(text)
		return err == nil && r.Prob != 0
	})
}

// saySeed prints the seed, once, if the rules depend on it.
func (f *faultFlags) saySeed(rules ...string) {
	if f.needsSeed(rules...) {
		say("to repeat the random faults of this run, add --seed %d", f.file.Seed.Value)
		f.randomSeed = false
	}
}

// inject puts the rules of the file and the flags in force.
func (f *faultFlags) inject(d *daemon.Daemon) error {
	for _, e := range f.file.Faults {
		if _, err := d.Inject(e.Text); err != nil && e.Where != "" {
			return fmt.Errorf("%s: faults: %w", e.Where, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// createOutput opens a file for a result, so that a bad path is known before
// anything runs. It returns nil for an empty path.
func createOutput(path string) (*os.File, error) {
	if path == "" {
		return nil, nil
	}
	return os.Create(path)
}

// saveReport fills and closes what createOutput returned.
func saveReport(file *os.File, s *control.Status) error {
	if file == nil {
		return nil
	}
	return errors.Join(writeJSON(file, s), file.Close())
}

func writeJSON(w io.Writer, s *control.Status) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(s)
}

// account ends a run: it says what the rules did, saves the report and applies --strict.
func (f *faultFlags) account(s *control.Status, report *os.File) error {
	summarise(s.Rules, say, warn)
	for _, r := range s.Rules {
		f.saySeed(r.Text) // for one that was injected on the way
	}
	return errors.Join(saveReport(report, s), f.judge(s.Rules, completions(s)))
}

// summarise tells how often each rule fired, and warns of those that never did.
func summarise(rules []control.Rule, tell, warn func(format string, args ...any)) {
	var fired, idle int
	for _, r := range rules {
		if r.Fired == 0 {
			if idle++; idle <= rulesShown {
				warn("fault %d (%s) never fired; matching events: %d", r.ID, r.Text, r.Matched)
			}
		} else if fired++; fired <= rulesShown {
			tell("fault %d (%s) fired %s", r.ID, r.Text, times(r.Fired))
		}
	}
	if fired > rulesShown {
		tell("%d more rules fired; --report lists them", fired-rulesShown)
	}
	if idle > rulesShown {
		warn("%d more rules never fired; --report lists them", idle-rulesShown)
	}
}

func times(n uint64) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprint(n, " times")
}

// judge returns why --strict fails a run, if it does.
func (f *faultFlags) judge(rules []control.Rule, completed uint64) error {
	var reasons []string
	if slices.ContainsFunc(rules, func(r control.Rule) bool { return r.Fired == 0 }) {
		reasons = append(reasons, "a fault never fired")
	}
	if completed == 0 {
		reasons = append(reasons, "no work request completed")
	}
	if !f.strict || len(reasons) == 0 {
		return nil
	}
	return errors.New("--strict: " + strings.Join(reasons, ", and "))
}

func completions(s *control.Status) (n uint64) {
	for _, d := range s.Devices {
		n += d.Work.Succeeded + d.Work.Failed + d.Work.Flushed
	}
	return n
}
