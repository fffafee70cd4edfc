//go:build full

package tests

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// inContainer runs a program under `gsiwd run` in a container that has as little
// as a CI job can be given. The machine's own /usr and /etc stand in for an image.
func inContainer(t *testing.T, spec string, argv ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "gsiw-podman-") // t.TempDir is longer than podman allows
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	root, bin := filepath.Join(dir, "rootfs"), filepath.Dir(harness.Gsiwd(t))
	err = os.Mkdir(root, 0o755)
	for _, name := range []string{"bin", "sbin", "lib", "lib64"} {
		err = errors.Join(err, os.Symlink("usr/"+name, filepath.Join(root, name)))
	}
	if err != nil {
		t.Fatal(err)
	}
	// Podman's state is the test's own, and it needs neither systemd nor the power to raise limits.
	// With a relative parent the container stays under the limits of the test's cgroup, and leaves none behind.
	args := []string{"--root", dir + "/storage", "--runroot", dir + "/run", "--tmpdir", dir + "/tmp"}
	args = append(args, strings.Fields(`--storage-driver vfs --runtime runc --cgroup-manager cgroupfs --events-backend none
		run --rm --cgroups no-conmon --cgroup-parent .
		--user 65534:65534 --cap-drop all --security-opt no-new-privileges --network none --read-only
		--ulimit nofile=1024:1024 --ulimit nproc=4096:4096 -v /usr:/usr:ro -v /etc:/etc:ro`)...)
	args = append(args, "-v", bin+":/opt:ro", "--rootfs", root, "/opt/gsiwd", "run", "--device", spec, "--")

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	podman := exec.CommandContext(ctx, harness.Tool(t, "podman"), append(args, argv...)...)
	podman.Cancel = func() error { return podman.Process.Signal(syscall.SIGTERM) } // which it passes on
	podman.WaitDelay = time.Minute
	out, err := podman.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", podman, err, out)
	}
	return string(out)
}

// containerScript shows how confined it is, and then makes a connection.
const containerScript = `set -e
	id -u; ls /sys/class/net; grep -E '^(CapBnd|Seccomp_filters):' /proc/self/status
	rping -s -C 10 -V & server=$!
	until rdma resource show cm_id | grep -q LISTEN; do kill -0 $server; sleep 0.1; done
	rping -c -C 10 -V -v -a 127.0.0.1
	wait $server`

func TestFullContainer(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		if p.unpackaged {
			t.Skip("the container has only the system's providers")
		}
		out := inContainer(t, p.spec, "sh", "-c", containerScript)
		// One filter is podman's default profile, and the other is gsiwd's.
		for _, want := range []string{"65534\nlo\nCapBnd:\t0000000000000000\nSeccomp_filters:\t2\n", "rdma-ping-9:"} {
			if !strings.Contains(out, want) {
				t.Errorf("the container did not print %q:\n%s", want, out)
			}
		}
	})
}
