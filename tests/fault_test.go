package tests

import (
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// A scenario is a script for c/probe.c, whose client is on device a and whose
// server is on b. Steps are separated by semicolons or lines. A line that starts
// with ">" is what the program must print; it must print nothing else.
type scenario struct {
	name   string
	needs  string // a word that a provider may be without
	faults string // given to `gsiwd run`, separated by spaces
	script string
	keys   string // to add to each SPEC
	idle   int    // how many rules never fire
}

func (c scenario) play(t *testing.T, spec string) {
	argv := []string{harness.C(t, "probe"), "127.0.0.2", "127.0.0.3"}
	var want strings.Builder
	for line := range strings.Lines(strings.TrimSpace(c.script)) {
		if output, ok := strings.CutPrefix(strings.TrimSpace(line), "> "); ok {
			want.WriteString(output + "\n")
			continue
		}
		for step := range strings.SplitSeq(line, ";") {
			argv = append(argv, strings.TrimSpace(step))
		}
	}
	flags := "--seed 1 --device " + spec + ",name=a,addr=127.0.0.2 --device " + spec + ",name=b,addr=127.0.0.3"
	for rule := range strings.FieldsSeq(c.faults) {
		flags += " --fault " + rule
	}
	r := harness.New(t).Run(flags, argv...).OK()
	if r.Stdout != want.String() {
		t.Errorf("the program saw:\n%swant:\n%s", r.Stdout, &want)
	}
	if idle := strings.Count(r.Stderr, "never fired"); idle != c.idle {
		t.Errorf("%d rules never fired, want %d", idle, c.idle)
	}
}

func playAll(t *testing.T, scenarios []scenario) {
	forEachProvider(t, func(t *testing.T, p provider) {
		for _, c := range scenarios {
			t.Run(c.name, func(t *testing.T) {
				p.skipIfWithout(t, append(strings.Fields(c.needs), c.name)...)
				t.Parallel()
				c.play(t, p.spec+c.keys)
			})
		}
	})
}

func TestFaultReset(t *testing.T) {
	playAll(t, []scenario{
		{name: "flushes each request once, after those that were due", script: `
			connect; write 2; server recv 1; send 1; server poll 1
			> server recv 1 SUCCESS
			gsiwd inject stall; write 3; gsiwd inject reset,dev=a; poll 6
			> client write 1-2 SUCCESS
			> client send 3 SUCCESS
			> client write 4-6 WR_FLUSH_ERR
			quiet`},
		{name: "wakes an armed CQ and a blocked reader", script: `
			connect; recv 5; arm; watch; gsiwd inject reset,dev=a; woken; seen; cm; poll 5
			> client woken
			> client event: local catastrophic error
			> client RDMA_CM_EVENT_DEVICE_REMOVAL
			> client recv 1-5 WR_FLUSH_ERR
			quiet`},
		{name: "flushes an SRQ", needs: "srq", script: `
			srq; connect; recv 5; gsiwd inject reset,dev=a; poll 5
			> client recv 1-5 WR_FLUSH_ERR
			quiet; close
			> closed`},
		{name: "lets a program drain and clean up, and no more", script: `
			connect; gsiwd inject reset,dev=a; state; alloc; server alloc
			> client QP ERR
			> client alloc_pd: EIO
			> server alloc_pd: ok
			drain; arm; send 2; woken; poll 2; recv 1; poll 1; close
			> client woken
			> client send 1-2 WR_FLUSH_ERR
			> client recv 1 WR_FLUSH_ERR
			> closed`},
		{name: "counted", faults: "reset,dev=a,after=2", script: `
			connect; write 2; poll 2; write 2; poll 2
			> client write 1-2 SUCCESS
			> client write 3-4 WR_FLUSH_ERR`},
		{name: "silent", script: `
			connect; recv 3; gsiwd inject reset,silent,dev=a; event; send 1; quiet; close
			> client event: local catastrophic error
			> closed`},
		{name: "the peer runs out of retries", needs: "roce", script: `
			timeout 10; connect; gsiwd inject reset,dev=b; write 2; poll 2
			> client write 1 RETRY_EXC_ERR
			> client write 2 WR_FLUSH_ERR`},
		{name: "the peer loses its connection", needs: "iwarp", script: `
			connect; recv 1; gsiwd inject reset,dev=b; cm; poll 1
			> client RDMA_CM_EVENT_DISCONNECTED
			> client recv 1 WR_FLUSH_ERR`},
		{name: "one process connects again", script: `
			connect; gsiwd inject reset; event; close
			> client event: local catastrophic error
			> closed
			connect; server recv 2; send 2; poll 2; server poll 2
			> client send 1-2 SUCCESS
			> server recv 1-2 SUCCESS`},
	})
}

func TestFaultDevice(t *testing.T) {
	playAll(t, []scenario{
		{name: "removal under a listener, a connection and a blocked reader", script: `
			connect; server watch; gsiwd inject remove,dev=b; server seen; server cm 2; list; close
			> server event: local catastrophic error
			> server RDMA_CM_EVENT_DEVICE_REMOVAL
			> listener RDMA_CM_EVENT_DEVICE_REMOVAL
			> 1 listed
			> closed
			gsiwd clear; list
			> 2 listed`},
		{name: "removal for a time", script: `
			start; gsiwd inject remove,dev=b,for=200ms; connect; took 200; write 1; poll 1
			> client write 1 SUCCESS`},
		{name: "clearing ends a long reset", script: `
			gsiwd inject reset,dev=b,for=1h; list; gsiwd clear; list
			> 1 listed
			> 2 listed`},
		{name: "a short port flap is survived", script: `
			timeout 18; connect; gsiwd inject port-down,dev=a,for=50ms,after=1; write 3; event; event; poll 3; server calm
			> client event: port error on port 1
			> client event: port active on port 1
			> client write 1-3 SUCCESS`},
		{name: "a QP that failed in a flap stays failed", needs: "roce", script: `
			timeout 10; connect; gsiwd inject port-down,dev=a; event; port; server port; write 2; poll 2
			> client event: port error on port 1
			> client port down
			> server port active
			> client write 1 RETRY_EXC_ERR
			> client write 2 WR_FLUSH_ERR
			gsiwd clear; event; port; state; server calm
			> client event: port active on port 1
			> client port active
			> client QP ERR`},
		{name: "a port that settles loses packets while active", needs: "roce", script: `
			timeout 10; connect; gsiwd inject port-down,dev=a,for=1ms,settle=1h; event; event; write 1; poll 1
			> client event: port error on port 1
			> client event: port active on port 1
			> client write 1 RETRY_EXC_ERR`},
		{name: "a GID moves", needs: "roce ethernet", keys: ",gids=v2", script: `
			connect; gid 1; gsiwd inject gid-move,dev=a; event; gid 1; gid 2; server gid 1
			> client GID 1: its address
			> client event: GID table change
			> client GID 1: ENODATA
			> client GID 2: its address
			> server GID 1: its address`},
		{name: "lost doorbells are replayed", script: `
			connect; server recv 4; send 1; poll 1
			> client send 1 SUCCESS
			gsiwd inject doorbell-overflow,dev=a,for=1h; send 2; quiet; gsiwd clear; poll 2; server poll 3; quiet; server quiet
			> client send 2-3 SUCCESS
			> server recv 1-3 SUCCESS`},
		{name: "a timed overflow recovers by itself", script: `
			connect; start; gsiwd inject doorbell-overflow,for=200ms; write 2; poll 2; took 200
			> client write 1-2 SUCCESS`},
		{name: "without recovery a queue waits for its next doorbell", needs: "rings_always", script: `
			connect; gsiwd inject doorbell-overflow,recover=false,for=1h; write 2; gsiwd clear; quiet; write 1; poll 3
			> client write 1-3 SUCCESS`},
		{name: "any event", script: `
			connect; gsiwd inject event,dev=a,type=IBV_EVENT_PKEY_CHANGE event,qp=2,type=path_mig; event; server event; calm
			> client event: P_Key change
			> server event: path migrated
			write 1; poll 1
			> client write 1 SUCCESS`},
		{name: "a fatal QP error", script: `
			connect; recv 2; gsiwd inject qp-fatal,qp=1; event; poll 2; state; alloc
			> client event: local work queue catastrophic error
			> client recv 1-2 WR_FLUSH_ERR
			> client QP ERR
			> client alloc_pd: ok`},
	})
}

func TestFaultVerbsAndRequests(t *testing.T) {
	playAll(t, []scenario{
		{name: "a verb fails", script: `
			connect; gsiwd inject verb-error,verb=ibv_alloc_pd,errno=ENOSPC,dev=a,after=1; alloc; server alloc; alloc; alloc
			> client alloc_pd: ok
			> server alloc_pd: ok
			> client alloc_pd: ENOSPC
			> client alloc_pd: ok`},
		{name: "a send fails", faults: "wc-error,status=IBV_WC_REM_ACCESS_ERR,after=2", script: `
			connect; write 5; poll 5; state
			> client write 1-2 SUCCESS
			> client write 3 REM_ACCESS_ERR
			> client write 4-5 WR_FLUSH_ERR
			> client QP ERR`},
		{name: "one kind of request fails", faults: "wc-error,op=read", script: `
			connect; write 1; read 1; poll 2
			> client write 1 SUCCESS
			> client read 2 GENERAL_ERR`},
		{name: "a receive fails", faults: "wc-error,op=recv,status=loc_len_err,after=1", script: `
			connect; server recv 3; send 2; server poll 3
			> server recv 1 SUCCESS
			> server recv 2 LOC_LEN_ERR
			> server recv 3 WR_FLUSH_ERR`},
		{name: "a stall ends", faults: "stall,after=1,for=200ms", script: `
			connect; start; write 3; poll 3; took 200
			> client write 1-3 SUCCESS`},
		{name: "a stall lasts until it is cleared", script: `
			connect; gsiwd inject stall,qp=1; write 2; quiet; gsiwd clear 1; poll 2
			> client write 1-2 SUCCESS`},
		{name: "RNR delays", needs: "roce", faults: "rnr,for=200ms", script: `
			connect; server recv 2; start; send 2; poll 2; took 200; server poll 2
			> client send 1-2 SUCCESS
			> server recv 1-2 SUCCESS`},
		{name: "RNR without retries", needs: "roce", faults: "rnr,after=1", script: `
			rnr-retry 0; connect; server recv 3; send 3; poll 3
			> client send 1 SUCCESS
			> client send 2 RNR_RETRY_EXC_ERR
			> client send 3 WR_FLUSH_ERR`},
		{name: "RNR ends a stream", needs: "iwarp", faults: "rnr", script: `
			connect; server recv 1; send 1; server poll 1; cm
			> server recv 1 WR_FLUSH_ERR
			> client RDMA_CM_EVENT_DISCONNECTED`},
		{name: "messages that find no receive are not counted", needs: "roce", faults: "wc-error,op=recv,status=loc_prot_err,after=1", script: `
			connect; send 2; quiet; server recv 2; server poll 2
			> server recv 1 SUCCESS
			> server recv 2 LOC_PROT_ERR`},
		{name: "a CQ overruns", faults: "cq-overrun,qp=1", script: `
			connect; write 1; event
			> client event: CQ error`},
	})
}

func TestFaultSelectors(t *testing.T) {
	const onlyServerFails = `
		write 1; poll 1; server write 1; server poll 1
		> client write 1 SUCCESS
		> server write 1 GENERAL_ERR`
	playAll(t, []scenario{
		{name: "dev and port", script: "connect; gsiwd inject wc-error,dev=b,port=1" + onlyServerFails},
		{name: "peer", script: "connect; gsiwd inject wc-error,peer=127.0.0.2" + onlyServerFails},
		{name: "qp", script: "connect; gsiwd inject wc-error,qp=2" + onlyServerFails},
		{name: "pid", script: `
			connect; gsiwd inject wc-error,pid=1; write 1; poll 1
			> client write 1 SUCCESS
			gsiwd inject wc-error,pid=$PPID; write 1; poll 1
			> client write 2 GENERAL_ERR`, idle: 1},
		{name: "lists and a prefix", script: "connect; gsiwd inject wc-error,dev=a+b,comm=other+probe,peer=127.0.0.2/31,after=1" + onlyServerFails},
		{name: "comm and len", faults: "wc-error,comm=other wc-error,len=..2999 wc-error,len=3001.. drop,len=..2K,op=write,prob=1 wc-error,len=3000,after=1", script: `
			connect; write 1; poll 1; write 1; poll 1
			> client write 1 SUCCESS
			> client write 2 GENERAL_ERR`, idle: 4},
		{name: "on a verb", script: `
			connect; gsiwd inject reset,on=alloc_pd,comm=probe,after=2; alloc; server alloc; alloc; event; server alloc
			> client alloc_pd: ok
			> server alloc_pd: ok
			> client alloc_pd: EIO
			> client event: local catastrophic error
			> server alloc_pd: ok`},
		{name: "on a verb, for the caller's QPs", script: `
			connect; gsiwd inject qp-fatal,on=alloc_pd; server alloc; server event; server state
			> server alloc_pd: ok
			> server event: local work queue catastrophic error
			> server QP ERR`},
		{name: "at", script: `
			connect; start; gsiwd inject port-down,dev=a,at=200ms; event; took 200
			> client event: port error on port 1`},
		{name: "a QP that is yet to be made", faults: "qp-fatal,qp=1", script: `
			connect; write 1; event; poll 1
			> client event: local work queue catastrophic error
			> client write 1 WR_FLUSH_ERR`},
	})
}

func TestFaultPackets(t *testing.T) {
	const traffic = `
		timeout 16; connect; server recv 20; send 20; poll 20; server poll 20; read 3; poll 3; quiet; server quiet
		> client send 1-20 SUCCESS
		> server recv 1-20 SUCCESS
		> client read 21-23 SUCCESS`
	playAll(t, []scenario{
		{name: "a lost packet is sent again", faults: "drop,psn=3", script: traffic},
		{name: "lost responses", needs: "roce", faults: "drop,op=ack drop,op=read_response", script: traffic},
		{name: "random loss", faults: "drop,prob=10%,op=send,try=1", script: traffic},
		{name: "a lost RTU", needs: "roce", faults: "drop,op=cm_rtu", script: traffic},
		{name: "duplicates", faults: "duplicate,prob=1", script: traffic},
		{name: "reordering", faults: "reorder,after=4,count=3", script: traffic},
		{name: "corruption is caught and mended", needs: "roce", faults: "corrupt,psn=5", script: traffic},
		{name: "delay", faults: "delay,by=200ms,op=write", script: `
			timeout 20; connect; start; write 1; poll 1; read 1; poll 1; took 200
			> client write 1 SUCCESS
			> client read 2 SUCCESS`},
		{name: "loss exhausts the retries of the request at fault", needs: "roce", faults: "drop,op=read,for=1h", script: `
			timeout 10; connect; write 2; read 1; write 2; poll 5
			> client write 1-2 SUCCESS
			> client read 3 RETRY_EXC_ERR
			> client write 4-5 WR_FLUSH_ERR`},
		{name: "corruption ends a stream", needs: "iwarp", faults: "corrupt,op=send", script: `
			connect; server recv 1; send 1; server poll 1; cm
			> server recv 1 WR_FLUSH_ERR
			> client RDMA_CM_EVENT_DISCONNECTED`},
		{name: "a cut connection", needs: "iwarp", faults: "disconnect,op=send,after=1", script: `
			connect; server recv 2; send 1; server poll 1; send 1; server poll 1; cm
			> server recv 1 SUCCESS
			> server recv 2 WR_FLUSH_ERR
			> client RDMA_CM_EVENT_DISCONNECTED`},
	})
}

// Whichever command a reset comes before, the program is told, and gsiwd lives.
func TestFaultOnEachCommand(t *testing.T) {
	t.Parallel()
	for _, profile := range cmProfiles {
		for verb := range strings.FieldsSeq("create_id bind_addr listen resolve_addr resolve_route connect accept init_qp_attr create_qp reg_mr") {
			s := harness.New(t)
			s.Run("--report report.json --device "+profile+",name=a,addr=127.0.0.2 --device "+profile+",name=b,addr=127.0.0.3 --fault reset,dev=a+b,on="+verb,
				"sh", "-c", `"$@"; :`, "sh", harness.C(t, "probe"), "127.0.0.2", "127.0.0.3", "connect", "close").OK().Contains("fired once")
			if !strings.Contains(s.ReadFile("report.json"), `"resets": 1`) {
				t.Errorf("%s: on=%s reset no device", profile, verb)
			}
		}
	}
}

// The tools of rdma-core meet faults, with the two sides in different processes.
func TestFaultsInRealTools(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		t.Run("rping rides out loss", func(t *testing.T) {
			t.Parallel()
			p.skipIfWithout(t, "listen")
			pair := harness.NewPair(t, harness.TwoDaemons, p.spec, "--strict", "--fault drop,after=5", "--fault delay,by=1ms,prob=0.5")
			pair.Talk("rping -s -a {self} -C 30 -V", "rping -c -a {server} -C 30 -V")
		})
		t.Run("rping is told of a reset, and works again after it", func(t *testing.T) {
			t.Parallel()
			pair := harness.NewPair(t, harness.OneDevice, p.spec, "--fault reset,after=20")
			server := pair.Server.Start(pair.Expand(pair.Server, "rping -s -a {self}")...).AwaitListening()
			client := pair.Client.Start(pair.Expand(pair.Client, "rping -c -a {server}")...)
			server.AwaitOutput("device removal")
			client.AwaitOutput("device removal")
			pair.Await("the device's return", func() bool { return strings.Contains(pair.Server.Run("ibv_devices").Stdout, pair.Server.Device) })
			pair.Talk("rping -s -a {self} -C 3 -V", "rping -c -a {server} -C 3 -V")
		})
	})
	t.Run("pingpong names the status, and gsiwd the rule", func(t *testing.T) {
		t.Parallel()
		pair := harness.NewPair(t, harness.TwoDaemons, "rxe", "-v", "--fault wc-error,status=retry_exc_err,after=7")
		pair.Server.Start("ibv_rc_pingpong", "-g", "1", "-e").AwaitListening()
		pair.Client.Run("ibv_rc_pingpong", "-g", "1", "-e", pair.Server.Addr).Exits(1).Contains("transport retry counter exceeded")
		pair.Client.Stop().Contains("fault rule 1", "fired once")
	})
}
