package intercept

import "golang.org/x/sys/unix"

const (
	auditArch  = unix.AUDIT_ARCH_AARCH64
	sysFstatat = unix.SYS_FSTATAT
)

// legacyTraps is empty: arm64 has the path calls only in their *at form.
func legacyTraps() []trap { return nil }

// forkCalls are the calls that do nothing but fork.
var forkCalls []int
