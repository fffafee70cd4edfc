package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/net/netutil"

	"gsiw/internal/check"
	"gsiw/internal/daemon"
)

// What readers of metrics can make the daemon hold.
const (
	scrapeTimeout = 30 * time.Second
	maxScrapers   = 16
)

type serveFlags struct {
	daemonFlags
	socket, metrics, logFormat string
	grace                      time.Duration
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [flags] --socket PATH",
		Short: "Keep devices running for programs that attach later",
		Long: "Serve runs the devices until SIGTERM or SIGINT. Programs join with gsiwd run --attach.\n" +
			"The socket appears, and systemd is notified, once everything is ready.",
		Example: "  gsiwd serve --socket /tmp/gsiwd.sock &\n" +
			"  until test -S /tmp/gsiwd.sock; do sleep 0.1; done\n" +
			"  gsiwd run --attach /tmp/gsiwd.sock -- ibv_devinfo",
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return f.serve() },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.socket, "socket", "", "listen for attach, inject and status at `PATH`")
	flags.StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at `ADDR`, such as 127.0.0.1:9479")
	flags.StringVar(&f.logFormat, "log-format", "console", "write the log as console or json")
	flags.DurationVar(&f.grace, "grace", 5*time.Second, "how long attached programs get to react to the removal at shutdown")
	flags.Lookup("verbose").Hidden = true // the log has the reasons in any case
	return cmd
}

func (f *serveFlags) serve() error {
	if f.socket == "" {
		return errors.New("serve needs --socket PATH, at which programs attach")
	}
	opts, err := f.options()
	if err != nil {
		return err
	}
	if f.file.Nodes != nil {
		return fmt.Errorf("%s has nodes, which only gsiwd run can make", f.configPath)
	}
	if opts.Log, err = serviceLogger(f.logFormat); err != nil {
		return err
	}
	if opts.Check != nil {
		opts.Check.Tell = func(found check.Finding) { opts.Log.Warn(found.String()) }
	}
	stop := make(chan os.Signal, 2)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE) // outlive the shell, and whatever read the log
	d, err := daemon.New(opts)
	if err != nil {
		return err
	}
	return errors.Join(f.serveUntil(stop, d, opts.Log), d.Close())
}

func (f *serveFlags) serveUntil(stop <-chan os.Signal, d *daemon.Daemon, log *zap.Logger) error {
	if err := f.inject(d); err != nil {
		return err
	}
	if f.metrics != "" {
		server, err := serveMetrics(f.metrics, d, log)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer func() { _ = server.Close() }()
	}
	if err := f.checks.createSARIF(d.Watcher() != nil); err != nil {
		return err
	}
	report, err := createOutput(f.report)
	if err != nil {
		return err
	}
	socket, err := d.Listen(f.socket)
	if err != nil {
		return err
	}
	var names []string
	for _, dev := range d.Status().Devices {
		names = append(names, dev.Name)
	}
	log.Info("ready", zap.String("socket", f.socket), zap.Strings("devices", names), zap.Uint64("seed", f.file.Seed.Value))
	notifySystemd("READY=1", log)

	log.Info("stopping", zap.Stringer("signal", <-stop))
	notifySystemd("STOPPING=1", log)
	status := d.Report() // before the removal adds its own flushes
	f.drain(socket, stop)
	summarise(status.Rules, log.Sugar().Infof, log.Sugar().Warnf)
	found := judgeFindings(d.Findings(), f.strict, log.Sugar().Warnf)
	return cmp.Or(errors.Join(socket.Close(), saveReport(report, status), f.checks.saveSARIF(d.Findings()), f.judge(status.Rules, completions(status))), found)
}

// drain gives attached programs their grace, which a second signal cuts short.
func (f *serveFlags) drain(socket *daemon.Control, stop <-chan os.Signal) {
	ctx, cancel := context.WithTimeout(context.Background(), f.grace)
	defer cancel()
	go func() {
		select {
		case <-stop:
			cancel()
		case <-ctx.Done():
		}
	}()
	socket.Drain(ctx)
}

func serviceLogger(format string) (*zap.Logger, error) {
	cfg := zap.NewProductionEncoderConfig()
	cfg.EncodeTime = zapcore.ISO8601TimeEncoder
	var encoder zapcore.Encoder
	switch format {
	case "console":
		encoder = zapcore.NewConsoleEncoder(cfg)
	case "json":
		encoder = zapcore.NewJSONEncoder(cfg)
	default:
		return nil, fmt.Errorf("unknown log format %q; choose from console, json", format)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zap.InfoLevel)), nil
}

func serveMetrics(addr string, d *daemon.Daemon, log *zap.Logger) (*http.Server, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.Metrics())
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, ErrorLog: zap.NewStdLog(log)}
	log.Info("serving metrics", zap.String("url", "http://"+listener.Addr().String()+"/metrics"))
	go func() {
		if err := server.Serve(netutil.LimitListener(listener, maxScrapers)); !errors.Is(err, http.ErrServerClosed) {
			log.Warn("metrics have stopped", zap.Error(err))
		}
	}()
	return server, nil
}

// notifySystemd does as sd_notify(3) does, if systemd is listening.
func notifySystemd(state string, log *zap.Logger) {
	addr := os.Getenv("NOTIFY_SOCKET")
	if addr == "" {
		return
	}
	conn, err := net.Dial("unixgram", addr)
	if err == nil {
		_, err = conn.Write([]byte(state))
		err = errors.Join(err, conn.Close())
	}
	if err != nil {
		log.Warn("systemd was not notified", zap.Error(err))
	}
}
