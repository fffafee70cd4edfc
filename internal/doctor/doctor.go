// Package doctor looks for what can stop a run on this machine, and says how
// to mend it.
package doctor

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/router"
	"gsiw/internal/intercept"
	"gsiw/internal/profile"
	"gsiw/internal/uapi"
)

// Verdict is how much a finding matters.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warn" // some runs will fail, or not do as expected
	Failure Verdict = "FAIL" // `gsiwd run` with no flags will not work
)

// Finding is the outcome of one check.
type Finding struct {
	Verdict Verdict
	Subject string
	Detail  string
	Advice  string // empty if all is well
}

// Examine runs every check. The first profile is the default one.
func Examine(profiles []*profile.Profile) []Finding {
	findings := append([]Finding{kernel()}, interception()...)
	if !intercept.ReachesOtherUsers() {
		findings = append(findings, Finding{Warning, "other users", "root lacks CAP_SYS_PTRACE, so a program that changes user, and executes nothing after, sees no devices",
			"give the container --cap-add SYS_PTRACE"})
	}
	if _, err := intercept.FirstSignals(); err != nil {
		findings = append(findings, Finding{Warning, "signals", fmt.Sprintf("a command may not inherit ignored and blocked signals (%v)", err),
			"use a gsiwd that has not been stripped"})
	}
	findings = append(findings, deviceMemory(), descriptors(), tempDir(), namespaces())
	return append(findings, systemLibraries().examine(profiles)...)
}

// Print writes a line for each finding and for each piece of advice. It reports
// whether there was no failure.
func Print(w io.Writer, findings []Finding) (healthy bool, err error) {
	healthy = true
	var text []byte
	for _, f := range findings {
		healthy = healthy && f.Verdict != Failure
		text = fmt.Appendf(text, "%-5s %-17s %s\n", f.Verdict, f.Subject, f.Detail)
		if f.Advice != "" {
			text = fmt.Appendf(text, "%-23s To mend: %s.\n", "", f.Advice)
		}
	}
	_, err = w.Write(text)
	return healthy, err
}

// kernel only warns of an old one, since distributions backport what we need.
func kernel() Finding {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 19) {
		return Finding{Warning, "kernel", "Linux " + release + " is older than 5.19",
			"if the next check fails, boot a newer kernel (on Ubuntu 22.04, linux-generic-hwe-22.04)"}
	}
	return Finding{OK, "kernel", "Linux " + release, ""}
}

// interception does what a run would do, rather than guess from settings.
func interception() []Finding {
	if intercept.Nested() {
		return []Finding{{Warning, "outer supervisor", "this is inside another `gsiwd run`, whose devices a nested one must use",
			"leave that run to choose other devices, or use `gsiwd inject` to add faults to it"}}
	}
	listener := Finding{OK, "seccomp listener", "can be installed, and no outer supervisor holds one", ""}
	tracing, err := intercept.Probe()
	obstacle, known := errors.AsType[*intercept.Obstacle](err)
	switch {
	case err == nil:
		return []Finding{listener, {OK, "memory access", "a child's memory can be read and written", ""}, signals(tracing)}
	case !known:
		return []Finding{{Failure, listener.Subject, err.Error(), ""}}
	case obstacle.Step == intercept.StepListen:
		return []Finding{{Failure, listener.Subject, obstacle.Cause, obstacle.Advice}}
	}
	return []Finding{listener, {Failure, "memory access", obstacle.Cause, obstacle.Advice}}
}

// signals tells whether a signal can make a trapped call fail.
func signals(tracing error) Finding {
	const risk = "a signal handler without SA_RESTART can make "
	switch {
	case tracing != nil:
		return Finding{Warning, "ptrace", fmt.Sprintf("is forbidden (%v), so %sa verb, open or stat fail with EINTR", tracing, risk),
			"allow the ptrace system call in the container's profile, or add --restart-syscalls"}
	case !intercept.RestartsEveryCall:
		return Finding{OK, "ptrace", "is allowed, but on this architecture " + risk + "a few calls fail with EINTR", ""}
	}
	return Finding{OK, "ptrace", "is allowed, so no signal makes a verb fail", ""}
}

func deviceMemory() Finding {
	arena, err := uapi.NewArena("doctor")
	if err != nil {
		return Finding{Failure, "device memory", err.Error(), "allow memfd_create in the container's profile"}
	}
	arena.Close()
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil && limit.Max < 1<<30 {
		return Finding{Warning, "device memory", fmt.Sprintf("the limit on file size leaves a context %d bytes for its rings", limit.Max/2), "run `ulimit -f unlimited`"}
	}
	return Finding{OK, "device memory", "can be shared with programs", ""}
}

func descriptors() Finding {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for a bad pointer
	room := intercept.Room(limit.Max)
	detail := fmt.Sprintf("a hard limit of %d leaves each program %d for RDMA", limit.Max, room)
	if room == 0 {
		return Finding{Failure, "descriptors", detail, "raise the hard limit (ulimit -Hn) to 1024 or more"}
	}
	return Finding{OK, "descriptors", detail, ""}
}

func namespaces() Finding {
	r, err := router.Start()
	if err != nil {
		return Finding{Warning, "namespaces", fmt.Sprintf("cannot be had (%v), so with --nodes no fault cuts TCP", err),
			"allow unprivileged user namespaces (on Ubuntu, sysctl kernel.apparmor_restrict_unprivileged_userns=0), or run as root outside a container"}
	}
	r.Close()
	return Finding{OK, "namespaces", "can be made, so each of --nodes has a network of its own", ""}
}

func tempDir() Finding {
	dir, err := os.MkdirTemp("", "gsiwd-doctor")
	if err == nil {
		err = os.Remove(dir)
	}
	if err != nil {
		return Finding{Failure, "temporary files", err.Error(), "set TMPDIR to a directory that you can write to"}
	}
	return Finding{OK, "temporary files", os.TempDir() + " is writable", ""}
}
