package inject

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// wire is a link that writes down the PSNs of each burst that leaves.
type wire []string

func (w *wire) Carry(b *network.Burst) {
	if b.Fate == network.Dropped || b.Fate == network.Held {
		return
	}
	var psns string
	for _, p := range b.Packets {
		psns += fmt.Sprint(p.PSN)
	}
	if b.Corrupt {
		psns += "!"
	}
	*w = append(*w, psns)
}

func TestRulesCutABurstOnlyWhereTheyFire(t *testing.T) {
	for rule, want := range map[string]string{
		"drop,psn=9":             "01234",
		"drop,psn=2":             "01 34",
		"duplicate,psn=0":        "0 0 1234",
		"corrupt,psn=4":          "0123 4!",
		"delay,by=1s,psn=1":      "0 234 1",
		"drop,after=1,count=2":   "0 34",
		"drop,op=ack,prob=100%":  "01234",
		"drop,op=send,prob=100%": "",
	} {
		f := &nic.Fabric{Engine: engine.NewVirtual()}
		port, err := network.NewSwitch(f.Engine).AddPort(network.PortConfig{})
		in, out := New(f, 0), new(wire)
		if err == nil {
			_, err = in.Add(rule)
		}
		if err != nil {
			t.Fatal(err)
		}
		b := &network.Burst{Port: port, Flow: &network.Flow{Order: 1}}
		for psn := range verbs.PSN(5) {
			b.Packets = append(b.Packets, rocev2.Packet{Opcode: rocev2.RC.Opcode(rocev2.SendOnly), PSN: psn})
		}
		in.Wrap(out).Carry(b)
		f.Advance(time.Minute)
		if got := strings.Join(*out, " "); got != want {
			t.Errorf("%s leaves %q, not %q", rule, got, want)
		}
	}
}

func TestTriesAreCountedForAWholeWindow(t *testing.T) {
	counts := tries{}
	for want := 1; want <= 3; want++ {
		for psn := range verbs.PSN(1000) {
			if got := counts.count(0, psn.Add(-500)); got != want {
				t.Fatalf("PSN %d is at try %d, not %d", psn, got, want)
			}
		}
	}
}
