// Relay runs a command in the virtual machine, as ssh would.
//
//	relay serve ADDR             in the guest; prints "ready"
//	relay run ADDR COMMAND...    outside; has COMMAND's output and status
//
// The command is killed if its caller goes away. There is no authentication,
// so ADDR must be on a network that only the test can reach.
package main

import (
	"encoding/gob"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

const ownFailure = 125

// A report is some output of the command, or its end.
type report struct {
	Stdout, Stderr []byte
	Ended          bool
	Status         int
}

func main() {
	status, err := 0, fmt.Errorf("usage: relay serve ADDR | relay run ADDR COMMAND")
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "serve":
		err = serve(args[1])
	case len(args) > 2 && args[0] == "run":
		status, err = run(args[1], args[2:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "relay:", err)
		status = ownFailure
	}
	os.Exit(status)
}

func run(addr string, argv []string) (status int, err error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return 0, err
	}
	if err := gob.NewEncoder(conn).Encode(argv); err != nil {
		return 0, err
	}
	for decoder := gob.NewDecoder(conn); ; {
		var r report
		if err := decoder.Decode(&r); err != nil || r.Ended {
			return r.Status, err
		}
		fmt.Fprintf(os.Stdout, "%s", r.Stdout)
		fmt.Fprintf(os.Stderr, "%s", r.Stderr)
	}
}

func serve(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go execute(conn)
	}
}

// writerFunc is an io.Writer that cannot fail.
type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func execute(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var argv []string
	if gob.NewDecoder(conn).Decode(&argv) != nil || len(argv) == 0 {
		return
	}
	var mu sync.Mutex
	encoder := gob.NewEncoder(conn)
	tell := func(r report) {
		mu.Lock()
		defer mu.Unlock()
		_ = encoder.Encode(r) // the caller has gone, which is handled below
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Stdout = writerFunc(func(p []byte) { tell(report{Stdout: p}) })
	cmd.Stderr = writerFunc(func(p []byte) { tell(report{Stderr: p}) })
	if err := cmd.Start(); err != nil {
		fmt.Fprintln(cmd.Stderr, "relay:", err)
		tell(report{Ended: true, Status: ownFailure})
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, conn) // until either side closes it
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}()
	_ = cmd.Wait() // the status says it all
	status := cmd.ProcessState.ExitCode()
	if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		status = 128 + int(wait.Signal())
	}
	tell(report{Ended: true, Status: status})
}
