package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestNodes(t *testing.T) {
	for text, want := range map[string]string{
		"nodes: 2":                             "[{node0 []} {node1 []}]",
		"nodes: [a, {devices: siw}]":           "[{a []} {node1 [{siw f.yaml:1}]}]",
		"nodes: 0":                             `f.yaml:1: nodes: a cluster has from 1 to 256 nodes, not "0"`,
		"nodes: []":                            "from 1 to 256",
		"nodes: {a: b}":                        "expected a number, or a list",
		"nodes:\n- a\n- a":                     "f.yaml:3: nodes: two are named a",
		"nodes: [../a]":                        "cannot be a host name",
		"nodes: [localhost]":                   "cannot be a host name",
		"nodes:\n- nic: a":                     `f.yaml:2: nodes: unknown key "nic"`,
		"nodes:\n- devices:\n  - rxe,colour=1": "f.yaml:3: devices:",
	} {
		file, err := parse(text)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(file.Nodes)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}
