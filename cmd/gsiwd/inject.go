package main

import (
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"gsiw/control"
	"gsiw/internal/ctlproto"
	"gsiw/internal/fault"
	"gsiw/internal/shared"
)

const ruleHelp = `A RULE is ACTION[,key=value]...

Actions
  device    reset[,silent]  remove  port-down[,settle=T]  gid-move  qp-fatal
            doorbell-overflow[,recover=false]  event,type=NAME  throttle,to=RATE
  node      partition,nodes=A+B  kill,node=A  freeze,node=A
  verb      verb-error,verb=NAME[,errno=NAME]
  request   wc-error[,status=NAME][,vendor=CODE]  stall  rnr  cq-overrun
  packet    drop  delay,by=T  duplicate  reorder  corrupt  disconnect

Keys
  node, dev, port        which node, device or port; join several names with +
  pid, comm, peer        which process, program, or remote address or prefix
  qp, qpn                which QP, by order of creation or number
  op, len=4K..1M         which operation; which sizes of message
  on=VERB                the command that sets off a device action
  psn, try               which packet, from the QP's first; which transmission of it
  after=N                let N matching events pass first
  at=T, for=T            when, and for how long
  count=N, prob=P        how often (once, unless prob or for is given); at random`

// socketFlag returns a client that follows the command's --socket.
func socketFlag(cmd *cobra.Command) *control.Client {
	client := new(control.Client)
	cmd.Flags().StringVar(&client.Socket, "socket", "", "talk to the daemon at `PATH` (default $"+ctlproto.SocketVariable+", which gsiwd run sets, or else that of run --shared)")
	cmd.PreRun = func(*cobra.Command, []string) {
		if client.Socket == "" && os.Getenv(ctlproto.SocketVariable) == "" {
			client.Socket = shared.Find()
		}
	}
	return client
}

func newInjectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inject RULE...",
		Short: "Put faults in force in a running daemon",
		Long: "Inject adds all the rules, or none if one is wrong. It returns once they are in\n" +
			"force, and prints the id of each.\n\n" + ruleHelp,
		Example: "  gsiwd inject reset\n" +
			"  gsiwd inject port-down,for=2s drop,prob=1%\n" +
			"  gsiwd inject --socket /run/gsiwd/socket wc-error,status=retry_exc_err,after=10",
		ValidArgsFunction: completeAction,
	}
	client := socketFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, rules []string) error {
		if len(rules) == 0 {
			return fmt.Errorf("inject needs a RULE, as in: %s reset", cmd.CommandPath())
		}
		if _, err := fault.ParseAll(rules); err != nil {
			return err // which is worth knowing even without a daemon
		}
		ids, err := client.Inject(cmd.Context(), rules...)
		for _, id := range ids {
			fmt.Println(id)
		}
		return err
	}
	return cmd
}

func newClearCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clear [ID]...",
		Short: "Take faults out of a running daemon",
		Long: "Clear removes the rules with these ids, or all rules, and ends what they still do:\n" +
			"a port comes back up, a removed device returns, and a stalled queue goes on.",
		Example:           "  id=$(gsiwd inject port-down); sleep 1; gsiwd clear $id",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	client := socketFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ids := make([]uint64, len(args))
		for i, arg := range args {
			if ids[i], err = strconv.ParseUint(arg, 10, 64); err != nil {
				return fmt.Errorf("%q is not an id; inject prints a rule's id, and status lists them", arg)
			}
		}
		_, err = client.Clear(cmd.Context(), ids...)
		return err
	}
	return cmd
}
