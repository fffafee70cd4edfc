package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"gsiw/internal/explain"
)

type explainFlags struct {
	filter explain.Filter
	fields bool
	html   string
}

func newExplainCommand() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain FILE",
		Short: "Tell what happened in a trace or a capture",
		Long: "Explain prints a line for each step in a trace, or for each RoCEv2 packet and iWARP\n" +
			"message in a pcap or pcapng file, and points out the trouble. FILE may be compressed\n" +
			"with gzip, or - for standard input.",
		Example: "  gsiwd run --trace run.jsonl -- ./app\n" +
			"  gsiwd explain run.jsonl --errors\n" +
			"  gsiwd explain run.jsonl --request 1 --fields\n" +
			"  gsiwd explain run.pcapng --html run.html",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) != 1:
				return fmt.Errorf("explain takes one FILE, and was given %d", len(args))
			case args[0] == "-":
				return f.tell(cmd.OutOrStdout(), os.Stdin, "standard input")
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			return f.tell(cmd.OutOrStdout(), file, args[0])
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.filter.Trouble, "errors", false, "show only trouble, such as refused verbs, faults, retransmissions and NAKs")
	flags.Uint32Var((*uint32)(&f.filter.QPN), "qpn", 0, "show only what concerns the queue pair with this `number`")
	flags.Uint16Var(&f.filter.Port, "port", 0, "show only the iWARP streams with this TCP port `number`")
	flags.Uint64Var((*uint64)(&f.filter.Request), "request", 0, "show only the life of the request that a trace marks #`N`")
	flags.BoolVar(&f.fields, "fields", false, "show each WQE, packet and CQE field by field")
	flags.StringVar(&f.html, "html", "", "write a page with a sequence diagram to `OUT`, and print only the summary")
	return cmd
}

func (f *explainFlags) tell(out io.Writer, in *os.File, name string) error {
	story, err := explain.Read(in)
	switch {
	case err != nil:
	case f.html == "":
		err = explain.WriteText(out, story, f.filter, f.fields)
	case isFile(in, f.html):
		err = errors.New("--html would overwrite it")
	default:
		err = f.writePage(out, story, filepath.Base(name))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func isFile(file *os.File, path string) bool {
	a, errA := file.Stat()
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

func (f *explainFlags) writePage(out io.Writer, story explain.Story, title string) error {
	page, err := os.Create(f.html)
	if err != nil {
		return err
	}
	summary, err := explain.WriteHTML(page, story, f.filter, title)
	if err = errors.Join(err, page.Close()); err == nil {
		_, err = fmt.Fprintln(out, summary)
	}
	return err
}
