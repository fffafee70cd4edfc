package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxNodes is the most nodes that a cluster can have.
const MaxNodes = 256

// Node is one machine of a cluster.
type Node struct {
	Name string
	// Devices come after those that every node has.
	Devices []Entry
}

// maxHostName leaves room for a suffix such as -eth10 in the 63 bytes of RFC 1123.
const maxHostName = 56

var hostName = regexp.MustCompile(`^[a-z]([a-z0-9-]*[a-z0-9])?$`)

func nodeName(i int) string { return fmt.Sprint("node", i) }

// NumberedNodes reads a count, and returns node0, node1 and so on.
func NumberedNodes(text string) (nodes []Node, err error) {
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || count < 1 || count > MaxNodes {
		return nil, fmt.Errorf("a cluster has from 1 to %d nodes, not %q", MaxNodes, text)
	}
	for i := range count {
		nodes = append(nodes, Node{Name: nodeName(i)})
	}
	return nodes, nil
}

// nodes reads a count, or a list of names and of mappings with a name and devices.
func (p parser) nodes(f field) (nodes []Node, err error) {
	switch {
	case isNull(f.value):
		return nil, nil
	case f.value.Kind == yaml.MappingNode:
		return nil, p.errorAt(f.key, `nodes: expected a number, or a list such as "- name: server"`)
	case f.value.Kind == yaml.ScalarNode:
		nodes, err = NumberedNodes(f.value.Value)
	default:
		_, err = NumberedNodes(strconv.Itoa(len(f.value.Content)))
	}
	if err != nil {
		return nil, p.errorAt(f.key, "nodes: %w", err)
	}
	for i, item := range f.value.Content {
		n, err := p.node(resolve(item), nodeName(i))
		switch {
		case err != nil:
			return nil, err
		case len(n.Name) > maxHostName || !hostName.MatchString(n.Name) || n.Name == "localhost":
			return nil, p.errorAt(item, "nodes: %q cannot be a host name; use up to 56 small letters, digits and hyphens, from a letter, and not localhost", n.Name)
		case slices.ContainsFunc(nodes, func(other Node) bool { return other.Name == n.Name }):
			return nil, p.errorAt(item, "nodes: two are named %s", n.Name)
		}
		nodes = append(nodes, n)
	}
	return nodes, nil
}

func (p parser) node(item *yaml.Node, name string) (Node, error) {
	if item.Kind != yaml.MappingNode {
		return Node{Name: strings.TrimSpace(item.Value)}, nil
	}
	n := Node{Name: name}
	fields, err := p.fields(item)
	for i := 0; i < len(fields) && err == nil; i++ {
		switch f := fields[i]; f.name {
		case "name":
			n.Name = strings.TrimSpace(f.value.Value)
		case "devices":
			n.Devices, err = p.list(f, "profile", p.checkDevice)
		default:
			err = p.errorAt(f.key, "nodes: unknown key %q; choose from name, devices", f.key.Value)
		}
	}
	return n, err
}
