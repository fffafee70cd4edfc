package main

import (
	"github.com/spf13/cobra"

	"gsiw/internal/demo"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch an RDMA NIC at work",
		Long: "Demo narrates a send, a write, a read, an atomic, a lost packet and a reset between\n" +
			"two devices in this process, and then a bug that --check finds. It needs no library and no network.",
		Example: "  gsiwd demo | less",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.OutOrStdout()) },
	}
}
