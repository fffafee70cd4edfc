package tests

import (
	"testing"

	"gsiw/tests/internal/harness"
)

// efa has no RC, on which the tests over every provider rest, so it has its own.

func TestProviderEfaIdentity(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--device efa", "sh", "-c", `ibv_devinfo -v; cd /sys/class/infiniband/efa_0
		cat node_type ports/1/link_layer; echo gids ports/1/gids/*; basename $(realpath device/driver); ! rping -c -a 127.0.0.1`).OK().
		Matches(`transport:\s+unspecified`, `link_layer:\s+Unspecified`, `max_msg_sz:\s+0x22e0$`, `vendor_part_id:\s+61346`,
			`^7: unspecified\nUnknown\ngids ports/1/gids/0\nefa$`)
}

func TestProviderEfaSRD(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "efa", "-lefa", "-libverbs")
	for flags, order := range map[string]string{"--device efa": `0`, "--device efa,reorder=on": `[1-9]\d*`, "--device efa --check": `[1-9]\d*`} {
		harness.New(t).Run(flags, program).OK().Matches(`^overtaken `+order+`$`, `^ok$`)
	}
}

func TestProviderEfaExplain(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("--device efa --trace run.trace --pcap run.pcap", harness.C(t, "efa", "-lefa", "-libverbs")).OK()
	for _, file := range []string{"run.trace", "run.pcap"} {
		s.Exec("gsiwd", "explain", file).OK().Lacks("malformed", "missing before").
			Matches(`SRD connect.*key 0x1234, MTU 4096`, `SRD accept`, `SRD send_last_imm.*context 1/1`, `SRD refuse`)
	}
}

// Peers on one machine would otherwise never touch the device.
const efaAlone = "env FI_EFA_ENABLE_SHM_TRANSFER=0 "

func efaPingpong(p *harness.Pair, prefix, endpoint, size string) {
	command := efaAlone + prefix + " fi_pingpong -p efa -e " + endpoint + " -I 5 -c -S " + size // -c checks the data
	_, client := p.Talk(command, command+" {server}")
	client.Matches(`^\S+ +5 +=5 `)
}

func TestProviderEfaPrograms(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(*harness.Pair){
		"ud_pingpong": func(p *harness.Pair) { pingpong(p, "ibv_ud_pingpong -g 0 -s 512") },
		"send_bw":     func(p *harness.Pair) { perftest(p, "ib_send_bw -c SRD -s 4096 -n 500") },
		"read_bw":     func(p *harness.Pair) { perftest(p, "ib_read_bw -c SRD -s 200000 -n 20") },
		"rdm":         func(p *harness.Pair) { efaPingpong(p, "", "rdm", "2097152") },
		"dgram":       func(p *harness.Pair) { efaPingpong(p, "", "dgram", "1024") },
	} {
		spec := "efa"
		if name == "read_bw" { // Debian's perftest reads only on the cards that it knows
			spec += ",part=efa1"
		}
		for _, topology := range []harness.Topology{harness.OneDevice, harness.TwoDaemons} {
			t.Run(name+"/"+string(topology), func(t *testing.T) {
				p := harness.NewPair(t, topology, spec)
				p.NeedNamespace()
				run(p)
				checkSent(t, map[bool]harness.Endpoint{false: p.Client, true: p.Server}[name == "read_bw"], 2000)
			})
		}
	}
}

func TestProviderEfaLongDatagrams(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.OneDevice, "efa")
	p.NeedNamespace()
	efaPingpong(p, "", "dgram", "8192")
	checkSent(t, p.Client, 5*8192)
}

func TestProviderEfaRidesOutLossBetweenDaemons(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDaemons, "efa", "--fault drop,prob=1% --fault reorder,prob=2% --fault duplicate,prob=2%")
	p.NeedNamespace()
	efaPingpong(p, "", "rdm", "262144")
	checkSent(t, p.Client, 5*262144)
}
