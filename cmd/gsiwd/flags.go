package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"gsiw/internal/daemon"
	"gsiw/internal/spec"
)

// daemonFlags are the flags of every command that makes devices.
type daemonFlags struct {
	faultFlags
	checks  checkFlags
	devices []string
	pcap    string
	trace   string
	leaks   bool
	verbose bool
}

func (f *daemonFlags) register(cmd *cobra.Command) {
	f.faultFlags.register(cmd)
	f.checks.register(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.devices, "device", nil,
		"add a device: `SPEC` is PROFILE[,key=value]..., where PROFILE is one of "+strings.Join(spec.Profiles(), ", ")+" (default one rxe)")
	flags.StringVar(&f.pcap, "pcap", "", "write every packet to `FILE`, as pcapng")
	flags.StringVar(&f.trace, "trace", "", "write every verb, WQE, packet and completion to `FILE`, for gsiwd explain")
	flags.BoolVar(&f.leaks, "leaks", false, "list what each program leaves undestroyed")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "give the reason for each refused verb and failed request as it happens")
	_ = cmd.RegisterFlagCompletionFunc("device", cobra.FixedCompletions(spec.Profiles(), cobra.ShellCompDirectiveNoFileComp))
}

// options checks the flags, and reads the config file. The command is what will be run, if anything.
func (f *daemonFlags) options(command ...string) (daemon.Options, error) {
	if err := f.load(); err != nil {
		return daemon.Options{}, err
	}
	if err := distinctFiles(f.files(command)); err != nil {
		return daemon.Options{}, err
	}
	devices, err := spec.ParseAll(append(texts(f.file.Devices), f.devices...))
	if err != nil {
		return daemon.Options{}, err
	}
	checks, err := f.checks.options(&f.file, devices)
	return daemon.Options{
		Devices: devices, Seed: f.file.Seed.Value, Check: checks,
		Pcap: f.pcap, Trace: cmp.Or(f.trace, f.file.Trace), Leaks: f.leaks, Log: f.logger(),
	}, err
}

// logger returns a logger whose lines sit well among those of COMMAND.
func (f *daemonFlags) logger() *zap.Logger {
	level := zap.WarnLevel
	if f.verbose {
		level = zap.InfoLevel
	}
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{NameKey: "name", MessageKey: "message", ConsoleSeparator: ": "})
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)).Named("gsiwd")
}
