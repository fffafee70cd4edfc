package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"gsiw/internal/explain"
)

func newExplainCommand() *cobra.Command {
	var filter explain.Filter
	cmd := &cobra.Command{
		Use:   "explain FILE",
		Short: "Tell what happened in a capture",
		Long: "explain prints a line for each RoCEv2 packet and iWARP message in a pcap or pcapng\n" +
			"file, and points out retransmissions, NAKs and bad CRCs. FILE may be compressed\n" +
			"with gzip, or - for standard input.",
		Example: "  gsiwd run --pcap run.pcapng -- ./app\n" +
			"  gsiwd explain run.pcapng --errors",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) != 1:
				return fmt.Errorf("explain takes one FILE, and was given %d", len(args))
			case args[0] == "-":
				return tellStory(cmd.OutOrStdout(), cmd.InOrStdin(), "standard input", filter)
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			return tellStory(cmd.OutOrStdout(), file, args[0], filter)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&filter.Trouble, "errors", false, "show only trouble, such as retransmissions, NAKs and bad CRCs")
	flags.Uint32Var((*uint32)(&filter.QPN), "qpn", 0, "show only what goes to or from the queue pair with this `number`")
	flags.Uint16Var(&filter.Port, "port", 0, "show only the iWARP streams with this TCP port `number`")
	return cmd
}

func tellStory(out io.Writer, in io.Reader, name string, filter explain.Filter) error {
	story, err := explain.Read(in)
	if err == nil {
		err = explain.WriteText(out, story, filter)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
