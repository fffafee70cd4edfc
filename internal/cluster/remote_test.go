package cluster

import (
	"fmt"
	"strings"
	"testing"

	"gsiw/internal/cluster/router"
)

func TestArgumentsOfSSH(t *testing.T) {
	t.Setenv("SHELL", "")
	for line, want := range map[string]string{
		"a":                       "a [/bin/sh] false",
		"-x a ls -l":              "a [/bin/sh -c ls -l] false",
		"-qo A=b -lNn me@a -- ls": "a [/bin/sh -c ls] false",
		"a -p 22 -tn ls":          "a [/bin/sh -c ls] true",
		"-L 1:b:2 a":              "only runs commands",
		"-p":                      "usage",
	} {
		r, err := parseSSH(strings.Fields(line))
		if got := fmt.Sprint(r.host, " ", r.command.Args, r.noInput, err); !strings.Contains(got, want) {
			t.Errorf("ssh %s gives %s, want %s", line, got, want)
		}
	}
}

func TestNamesAndAddressesResolve(t *testing.T) {
	c := &Cluster{nodes: []*machine{{Machine: router.Machine{Name: "a", NICs: 1}}, {Machine: router.Machine{Number: 255, Name: "b", NICs: 2}}}}
	if err := c.writeFiles(t.TempDir()); err != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]string{"A": "a", "localhost": "b", "b-eth1": "b", "127.18.3.0": "b", "127.18.0.1": "a", "c": ""} {
		if got, err := c.dir.resolve(host, "b"); got != want {
			t.Errorf("%s is %q (%v), want %q", host, got, err, want)
		}
	}
}
