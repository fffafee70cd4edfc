package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"gsiw/tests/internal/harness"
)

// A clusterMode is the start of a command line that decides which mode gsiwd can have.
type clusterMode []string

// withoutNamespaces is a user namespace in which no other can be made.
var withoutNamespaces = clusterMode{"unshare", "-Uc", "--keep-caps", "sh", "-c",
	`echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --inh-caps=-all "$@"`, "sh"}

const degraded = "the nodes have no namespaces"

func (m clusterMode) command(flags string, argv ...string) []string {
	return append(append(append([]string{}, m...), strings.Fields("gsiwd run "+flags+" --")...), argv...)
}

func inBothModes(t *testing.T, test func(*testing.T, *harness.Sandbox, clusterMode)) {
	t.Parallel()
	for name, mode := range map[string]clusterMode{"namespaces": nil, "without": withoutNamespaces} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, clusterSandbox(t), mode)
		})
	}
}

func clusterSandbox(t *testing.T) *harness.Sandbox {
	s := harness.New(t)
	s.NeedNamespace()
	return s
}

// prelude starts each script. Its await gives up with the sandbox.
const prelude = `set -e
await() { until eval "$*"; do sleep 0.02; done; }
fails() { if "$@"; then echo "succeeded: $*"; exit 1; fi; }
`

func TestNodesAreSeparateMachines(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *harness.Sandbox, mode clusterMode) {
		r := s.Exec(mode.command("--nodes 3 --each --device rxe --device siw", "sh", "-ec", `
			echo $GSIWD_NODE $(hostname) $(cat /proc/sys/kernel/hostname) $GSIWD_NODES $(cat $GSIWD_HOSTFILE) $(id -u) \
				$(cd /sys/class/infiniband; echo *) $(grep CapEff /proc/self/status) \
				$(getent hosts $GSIWD_NODE) $(cat /sys/class/infiniband/rxe0/ports/1/gids/1)
			test $(hostname -I | cut -d" " -f1) = $(hostname -i)
			cat /proc/sys/kernel/random/boot_id >boot.$GSIWD_NODE`)...).OK()
		network, uid := 198, strings.TrimSpace(s.Exec("id", "-u").Stdout)
		if mode != nil {
			network = 127
			r.Contains(degraded)
		} else {
			r.Lacks(degraded)
		}
		for i := range 3 {
			r.Matches(fmt.Sprintf(`^node%d node%[1]d node%[1]d node0,node1,node2 node0 node1 node2 %s rxe0 siw0 CapEff: 0+ %d.18.0.%d node%[1]d .*:ffff:%[3]x12:000%[4]d$`,
				i, uid, network, i+1))
		}
		s.Exec("sh", "-c", "sort -u boot.* /proc/sys/kernel/random/boot_id | wc -l").Contains("4")
	})
}

func TestNodesHaveTheirOwnNetworkAndShm(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	before := s.Exec("ip", "-brief", "address").Stdout
	s.Run("--nodes 2 --device hns --device rxe", "sh", "-c", prelude+`
		touch /dev/shm/mine; fails gsiwd on node1 ls /dev/shm/mine
		gsiwd on node1 ip -brief address; echo $(ls /sys/class/net) $(ls /sys/class/infiniband/hns_0/device/net)
		cat /sys/class/infiniband/rxe0/ports/1/gid_attrs/ndevs/1 /sys/class/infiniband/hns_0/device/net/eth0/address
		ibv_rc_pingpong -d rxe0 -g 1 -e -n 1 & ssh node1 ibv_rc_pingpong -d rxe0 -g 1 -e -n 1 &
		await ibv_rc_pingpong -d rxe0 -g 1 -e -n 1 node1-eth1; await ssh node1 ibv_rc_pingpong -d rxe0 -g 1 -e -n 1 node0; wait`).
		OK().Matches(`^eth0\S* +UP +198.18.0.2/23 $`, `^eth1\S* +UP +198.18.2.2/23 $`, "eth0 eth1 lo.* eth0\neth1\n02:00:c6:12:00:01")
	s.Exec("ip", "-brief", "address").Contains(before)
}

// Job control would stop a command in another process group that reads the terminal.
func TestCommandOnANodeReadsTheUsersTerminal(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	s.WriteFile("remote", `read line; echo "got $line"; ! (: </dev/tty) && test $(cut -d" " -f6 /proc/$$/stat) = $1`)
	s.WriteFile("local", `: </dev/tty && gsiwd on node1 sh remote $(cut -d" " -f6 /proc/$$/stat)`)
	s.Exec("sh", "-c", "echo hello | SHELL=/bin/sh script -qec 'gsiwd run --nodes 2 -- sh local' /dev/null").OK().Contains("got hello")
}

func TestEndOfARunIsNoNewsToItsCommands(t *testing.T) {
	t.Parallel()
	clusterSandbox(t).Run("--nodes 4", "sh", "-c", prelude+`
		for n in 1 2 3; do for i in 1 2 3; do ssh node$n "touch up$n$i; sleep 1000" & await test -e up$n$i; done; done`).OK().Lacks("is down")
}

func TestNodesTalkOnEveryProfile(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		for _, mode := range []clusterMode{nil, withoutNamespaces} {
			clusterSandbox(t).Exec(mode.command("--nodes 2 --device "+p.spec, "sh", "-c", prelude+`
				ssh node1 rping -s -C 3 -V &
				await 'ssh node1 rdma resource show cm_id | grep -q LISTEN'
				fails sh -c 'rdma resource show cm_id | grep LISTEN'
				rping -c -C 3 -V -v -a node1`)...).OK().Contains("rdma-ping-2:")
		}
	})
}

func TestOnAndSSH(t *testing.T) {
	inBothModes(t, func(_ *testing.T, s *harness.Sandbox, mode clusterMode) {
		s.Exec(mode.command("--nodes 2", "sh", "-c", prelude+`
			status() { "$@" || echo "status $?"; }
			mkdir sub; cd sub; umask 027
			echo in | X=x gsiwd on node1 -- sh -c 'echo $(cat) $X ${PWD##*/} $(umask) $GSIWD_NODE >&7' 7>&1
			ssh -x -o BatchMode=yes -p22 me@node1 -n 'echo via' '$(hostname);' ssh node0 hostname
			status gsiwd on node1 sh -c 'exit 7'
			status gsiwd on node1 no-such-program
			status gsiwd on node2 true
			status ssh node2 true
			gsiwd on node1 sh -c 'trap "exit 3" TERM; touch ready; while sleep 0.02; do :; done' &
			await test -e ready; kill $!; status wait $!
			gsiwd on node1 sh -c 'echo $$ >pid; exec sleep 1000' &
			await test -s pid; kill -9 $!; await ! test -e /proc/$(cat pid)`)...).OK().
			Contains("in x sub 0027 node1\nvia node1\nnode0\nstatus 7\nstatus 127\nstatus 125\nstatus 255\nstatus 3\n",
				"no-such-program: command not found", `there is no node "node2"; choose from node0, node1`)
	})
}

func TestClusterCommandIsAsAlone(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	s.Run("--nodes 3 --each", "sh", "-c", `case $GSIWD_NODE in
		node1) echo $$ >first; exit 4;;
		node2) until test -s first && ! test -e /proc/$(cat first); do sleep 0.02; done; sleep 0.2; exit 5;; esac`).Exits(4)
	s.Run("--nodes 2", "sh", "-c", "kill -SEGV $$").Exits(128 + int(syscall.SIGSEGV))
	s.Exec("sh", "-c", `echo in | gsiwd run --nodes 2 --each sh -c 'echo $GSIWD_NODE $(cat) >&3' 3>&1`).OK().Contains("node0 in\n", "node1\n")
	s.Run("--nodes 1", "ls", "-m", "/proc/self/fd").OK().Matches("^" + s.Exec("ls", "-m", "/proc/self/fd").Stdout)

	run := s.Start("gsiwd", "run", "--nodes", "2", "--each", "sh", "-c",
		"trap 'echo bye $GSIWD_NODE; exit' TERM; test $GSIWD_NODE = node1 || kill -STOP $$; echo up $GSIWD_NODE; while sleep 0.02; do :; done")
	s.Await("the run to stop", func() bool { return processState(run.PID) == "T" })
	run.Signal(syscall.SIGCONT)
	run.AwaitOutput("up node0").AwaitOutput("up node1").Signal(syscall.SIGTERM)
	run.Wait().OK().Contains("bye node0", "bye node1")
}

func TestKillAndFreeze(t *testing.T) {
	inBothModes(t, func(_ *testing.T, s *harness.Sandbox, mode clusterMode) {
		s.Exec(mode.command("--nodes 3", "sh", "-c", prelude+`
			boot() { ssh node1 cat /proc/sys/kernel/random/boot_id; }
			first=$(boot)
			ssh node1 'setsid sh -c "echo \$\$ >orphan; while :; do echo >>ticks; sleep 0.01; done" &'
			ssh node1 gsiwd on node2 sh -c "'echo \$\$ >far; exec sleep 1000'" &
			await test -s ticks -a -s far

			gsiwd inject freeze,node=node1
			ticks=$(wc -l <ticks); sleep 0.2; test $ticks = $(wc -l <ticks)
			gsiwd clear; await test $ticks != '$(wc -l <ticks)'

			gsiwd inject kill,node=node1
			fails test -e /proc/$(cat orphan)
			wait $! || echo "status $?"
			fails gsiwd on node1 true
			gsiwd clear
			test $first != $(boot); kill -0 $(cat far)
			ssh node1 rping -s -C 1 & await rping -c -C 1 -v -a node1`)...).OK().Contains("status 255", "node1 is down", "rdma-ping-0:")
	})
}

func TestFaultsCutTCP(t *testing.T) {
	t.Parallel()
	clusterSandbox(t).Run("--nodes 3", "sh", "-c", prelude+`
		tcp=$0; mkfifo in1 in2
		ssh node1 "touch /dev/shm/file; $tcp >out1" & ssh node2 "$tcp >out2" &
		{ $tcp node1 <in1 || touch reset; } & $tcp node2 <in2 &
		exec 3>in1 4>in2
		echo before >&3; await grep -qs before out1

		gsiwd inject partition,nodes=node1
		echo during >&3; echo during >&4; await grep -qs during out2
		sleep 0.3; fails grep during out1
		gsiwd clear; await grep -q during out1

		gsiwd inject kill,node=node1
		echo lost >&3; sleep 0.3; fails test -e reset
		gsiwd clear; await test -e reset
		fails ssh node1 test -e /dev/shm/file`, harness.C(t, "tcp")).OK().Contains("Connection reset by peer")
}

func TestClusterLeavesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *harness.Sandbox, mode clusterMode) {
		for _, end := range []string{"exit", "front", "supervisor", "both"} {
			run := s.Start(mode.command("--nodes 2", "sh", "-c", prelude+`
				rm -f go; echo $GSIWD_SOCKET $PPID $(ssh node1 'echo $PPID; setsid sleep 1000 >/dev/null & echo $!') ready
				gsiwd inject freeze,node=node1 >/dev/null; echo frozen; await test -e go`)...).AwaitOutput("frozen")
			var socket string
			var pids [3]int
			if _, err := fmt.Sscan(run.Output(), &socket, &pids[0], &pids[1], &pids[2]); err != nil {
				t.Fatal(err)
			}
			line := []int{pids[0]} // its ancestors, up to the front
			for line[0] != run.PID {
				line = append([]int{parentOf(t, line[0])}, line...)
			}
			const supervisor = 2
			for _, pid := range map[string][]int{"front": {run.PID}, "supervisor": {line[supervisor]}, "both": {line[supervisor], run.PID}}[end] {
				_ = syscall.Kill(pid, syscall.SIGKILL) // the second may have ended by itself
			}
			if end == "exit" {
				s.WriteFile("go", "")
			}
			for _, pid := range append(line, pids[:]...) {
				awaitGone(s, pid)
			}
			if _, err := os.Stat(filepath.Dir(socket)); err == nil {
				t.Errorf("the end of %s has left %s", end, filepath.Dir(socket))
			}
		}
	})
}

func parentOf(t *testing.T, pid int) (parent int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "PPid:")
	if _, err := fmt.Sscan(rest, &parent); err != nil {
		t.Fatal(err)
	}
	return parent
}

func TestNodesInConfig(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	s.WriteFile("c.yaml", "nodes:\n  - client\n  - name: server\n    devices: [siw, hns]\n")
	s.Run("--config c.yaml --each", "sh", "-c", "echo $(hostname) $(ls /sys/class/infiniband)").OK().Contains("client rxe0\n", "server hns_0 siw0\n")
	for line, want := range map[string]string{
		"run --nodes 257 true":                         "from 1 to 256 nodes",
		"run --each true":                              "--each needs --nodes",
		"run --nodes 3 --config c.yaml true":           "--nodes is 3, but c.yaml has 2",
		"run --nodes 2 --device rxe,listen=lo true":    "leave out addr, listen and netdev",
		"run --nodes 2 --fault kill,node=node2 true":   "node2",
		"run --nodes 2 --fault kill,node=node0 true":   "node0 is down",
		"run --nodes 2 --shared true":                  "--shared is for real machines",
		"serve --socket sock --config c.yaml":          "only gsiwd run",
		"on node0 true":                                "inside gsiwd run --nodes",
		"run --device rxe,listen=no-such-netdev0 true": "nor an interface; choose from lo",
	} {
		s.Exec(strings.Fields("gsiwd " + line)...).Exits(125).Contains(want)
	}
}
