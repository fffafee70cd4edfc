package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
		Use:   "explain FILE...",
		Short: "Tell what happened in a trace or a capture",
		Long: "Explain prints a line for each step in a trace, or for each RoCEv2 packet and iWARP\n" +
			"message in a pcap or pcapng file, and points out the trouble. FILE may be compressed\n" +
			"with gzip, or - for standard input. Several traces, one from each machine, are merged.",
		Example: "  gsiwd run --trace run.jsonl -- ./app\n" +
			"  gsiwd explain run.jsonl --errors\n" +
			"  gsiwd explain run.jsonl --request 1 --fields\n" +
			"  gsiwd explain host1.jsonl host2.jsonl\n" +
			"  gsiwd explain run.pcapng --html run.html",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("explain needs one FILE, or several traces")
			}
			sources := make([]explain.Source, len(args))
			for i, node := range nodesOf(args) {
				file, name, err := os.Stdin, "standard input", error(nil)
				if args[i] != "-" {
					if file, err = os.Open(args[i]); err != nil {
						return err
					}
					name = args[i]
					defer func() { _ = file.Close() }()
				}
				if slices.Index(args, args[i]) != i {
					return fmt.Errorf("%s is given twice", name)
				} else if isFile(file, f.html) {
					return fmt.Errorf("%s: --html would overwrite it", name)
				}
				sources[i] = explain.Source{Name: name, Node: node, File: file}
			}
			return f.tell(cmd.OutOrStdout(), sources)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.filter.Trouble, "errors", false, "show only trouble, such as refused verbs, faults, retransmissions and NAKs")
	flags.StringVar(&f.filter.Node, "node", "", "show only what concerns the node with this `name`")
	flags.Uint32Var((*uint32)(&f.filter.QPN), "qpn", 0, "show only what concerns the queue pair with this `number`")
	flags.Uint16Var(&f.filter.Port, "port", 0, "show only the iWARP streams with this TCP port `number`")
	flags.Uint64Var((*uint64)(&f.filter.Request), "request", 0, "show only the life of the request that a trace marks #`N`")
	flags.BoolVar(&f.fields, "fields", false, "show each WQE, packet and CQE field by field")
	flags.StringVar(&f.html, "html", "", "write a page with a sequence diagram to `OUT`, and print only the summary")
	return cmd
}

// nodesOf names the machine of each trace after its file: by the name without
// extensions or, unless those all differ, by the path.
func nodesOf(paths []string) (nodes []string) {
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".gz")
		if path == "-" {
			name = "stdin"
		}
		if name = strings.TrimSuffix(name, filepath.Ext(name)); name == "" || slices.Contains(nodes, name) {
			return paths
		}
		nodes = append(nodes, name)
	}
	return nodes
}

func (f *explainFlags) tell(out io.Writer, sources []explain.Source) error {
	if len(sources) > 1 {
		story, err := explain.Merge(sources)
		if err != nil {
			return err
		}
		return f.write(out, story, fmt.Sprint(len(sources), " traces"))
	}
	story, err := explain.Read(sources[0].File)
	if err == nil {
		err = f.write(out, story, filepath.Base(sources[0].Name))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", sources[0].Name, err)
	}
	return nil
}

func isFile(file *os.File, path string) bool {
	a, errA := file.Stat()
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

func (f *explainFlags) write(out io.Writer, story explain.Story, title string) error {
	if f.html == "" {
		return explain.WriteText(out, story, f.filter, f.fields)
	}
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
