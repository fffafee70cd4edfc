package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"gsiw/control"
)

// rowsShown bounds each table of the text form. The JSON form has everything.
const rowsShown = 40

type statusFlags struct {
	client      *control.Client
	json, watch bool
	interval    time.Duration
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show the devices, queues and faults of a running daemon",
		Example: "  gsiwd status --watch\n  gsiwd status --json | jq '.rules[] | select(.fired == 0)'",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	f.client = socketFlag(cmd)
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON; with --watch, one line each time")
	cmd.Flags().BoolVarP(&f.watch, "watch", "w", false, "keep showing the status until interrupted")
	cmd.Flags().DurationVar(&f.interval, "interval", time.Second, "how often --watch looks")
	return cmd
}

func (f *statusFlags) run(ctx context.Context) error {
	if f.interval <= 0 {
		return errors.New("--interval must be above zero")
	}
	for ; ; time.Sleep(f.interval) {
		status, err := f.client.Status(ctx)
		if err == nil {
			err = f.show(status)
		}
		if err != nil || !f.watch {
			return err
		}
	}
}

func (f *statusFlags) show(s *control.Status) error {
	switch {
	case f.json && f.watch:
		return json.NewEncoder(os.Stdout).Encode(s)
	case f.json:
		return writeJSON(os.Stdout, s)
	}
	text := formatStatus(s)
	if f.watch {
		text = time.Now().Format(time.TimeOnly) + "\n" + text + "\n"
		if _, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS); err == nil {
			text = "\x1b[H\x1b[2J" + text // on a terminal, start at the top of a clear screen
		}
	}
	_, err := fmt.Print(text)
	return err
}

func formatStatus(s *control.Status) string {
	var b strings.Builder
	for _, d := range s.Devices {
		formatDevice(&b, d)
	}
	for _, n := range s.Nodes {
		if n.State != "running" {
			fmt.Fprintf(&b, "%s is %s\n", n.Name, n.State)
		}
	}
	if len(s.Rules) == 0 {
		return b.String() + "no faults\n"
	}
	fmt.Fprintf(&b, "faults (seed %d)\n", s.Seed)
	// By their names spent rules come last, and so are the first to be left out.
	slices.SortStableFunc(s.Rules, func(a, b control.Rule) int { return strings.Compare(ruleState(a), ruleState(b)) })
	table(&b, "ID\tSTATE\tMATCHED\tFIRED\tRULE", s.Rules, func(r control.Rule) string {
		return fmt.Sprintf("%d\t%s\t%d\t%d\t%s", r.ID, ruleState(r), r.Matched, r.Fired, r.Text)
	})
	return b.String()
}

func ruleState(r control.Rule) string {
	switch {
	case r.Holding:
		return "holding"
	case r.Spent:
		return "spent"
	}
	return "armed"
}

func formatDevice(b *strings.Builder, d control.Device) {
	if d.Node != "" {
		b.WriteString(d.Node + "  ")
	}
	fmt.Fprintf(b, "%s  %s  %s  %s", d.Name, d.Profile, d.Transport, d.State)
	if d.Resets != 0 {
		fmt.Fprintf(b, "  (went down %s)", times(d.Resets))
	}
	b.WriteString("\n")
	for _, p := range d.Ports {
		formatPort(b, p)
	}
	fmt.Fprintf(b, "  requests: %d succeeded, %d failed, %d flushed\n", d.Work.Succeeded, d.Work.Failed, d.Work.Flushed)
	table(b, "QP\tQPN\tPID\tTYPE\tSTATE\tPEER\tSQ\tRQ", d.QPs, formatQP)
	fmt.Fprintf(b, "  doorbells: %d dropped, %d replayed", d.Doorbells.Dropped, d.Doorbells.Replayed)
	if d.Doorbells.Dropping {
		b.WriteString(", overflowing now")
	}
	b.WriteString("\n")
	table(b, "KIND\tQUEUE\tLAST VALUE", d.Doorbells.Table, func(e control.Doorbell) string {
		return fmt.Sprintf("%s\t%d\t%#x", e.Kind, e.Queue, e.Value)
	})
	b.WriteString("\n")
}

func formatPort(b *strings.Builder, p control.Port) {
	state := "down"
	if p.Active {
		state = "active"
	}
	fmt.Fprintf(b, "  port %d: %s, %s %s\n", p.Number, state, p.Netdev, strings.Join(p.Addrs, " "))
	if p.LID != 0 {
		fmt.Fprintf(b, "    LID %d\n", p.LID)
	}
	for _, gid := range p.GIDs {
		fmt.Fprintf(b, "    GID %d: %s\n", gid.Index, gid.Addr)
	}
	var counters []string
	for _, name := range slices.Sorted(maps.Keys(p.Counters)) {
		if n := p.Counters[name]; n != 0 {
			counters = append(counters, fmt.Sprint(name, " ", n))
		}
	}
	for line := range slices.Chunk(counters, 4) {
		fmt.Fprintf(b, "    %s\n", strings.Join(line, ", "))
	}
}

func formatQP(q control.QP) string {
	peer, recv := "-", formatQueue(q.Recv)
	if q.Peer != "" {
		peer = q.Peer
	}
	if q.PeerQPN != 0 {
		peer += fmt.Sprint(" QPN ", q.PeerQPN)
	}
	if q.SRQ != 0 {
		recv += fmt.Sprint(" in SRQ ", q.SRQ)
	}
	return fmt.Sprintf("%d\t%d\t%d\t%s\t%s\t%s\t%s\t%s", q.Order, q.QPN, q.PID, q.Type, q.State, peer, formatQueue(q.Send), recv)
}

func formatQueue(q control.Queue) string {
	if q.Outstanding < 0 {
		return fmt.Sprint("?/", q.Size)
	}
	return fmt.Sprint(q.Outstanding, "/", q.Size)
}

// table writes rows under a heading, or nothing if there are none. Tabs separate the columns.
func table[T any](b *strings.Builder, heading string, rows []T, format func(T) string) {
	if len(rows) == 0 {
		return
	}
	lines := []string{heading}
	for _, row := range rows[:min(len(rows), rowsShown)] {
		lines = append(lines, format(row))
	}
	if more := len(rows) - rowsShown; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, which --json shows", more))
	}
	w := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	for _, line := range lines {
		_, _ = fmt.Fprintln(w, "    "+line) // a Builder cannot fail
	}
	_ = w.Flush()
}
