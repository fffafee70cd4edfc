package cluster

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gsiw/internal/intercept"
)

// The variables that every process of a cluster has.
const (
	nodeVariable     = "GSIWD_NODE"
	nodesVariable    = "GSIWD_NODES"
	hostfileVariable = "GSIWD_HOSTFILE"
)

// directory holds the cluster's files.
type directory string

func (d directory) path(names ...string) string {
	return filepath.Join(string(d), filepath.Join(names...))
}

// hostfile has a name on each line, as MPI's launchers read it.
func (d directory) hostfile() string { return d.path("hostfile") }

// addresses has a line for each NIC, as in /etc/hosts.
func (d directory) addresses() string { return d.path("addresses") }

// socket is where a node takes commands, while it has power.
func (d directory) socket(node string) string { return d.path("nodes", node, "socket") }

func (c *Cluster) names() (names []string) {
	for _, m := range c.nodes {
		names = append(names, m.Name)
	}
	return names
}

func (c *Cluster) writeFiles(root string) error {
	c.dir = directory(filepath.Join(root, "cluster"))
	var addresses []byte
	for _, m := range c.nodes {
		for nic := range m.NICs {
			addresses = fmt.Appendf(addresses, "%v\t", c.addr(m.Number, nic).Addr())
			if nic == 0 {
				addresses = fmt.Appendf(addresses, "%s ", m.Name)
			}
			addresses = fmt.Appendf(addresses, "%s-eth%d\n", m.Name, nic)
		}
	}
	// The machine's own lines stay, but must not give a node a second address.
	own, _ := os.ReadFile("/etc/hosts")
	hosts, names := slices.Clone(addresses), c.names()
	for line := range strings.Lines(string(own)) {
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return slices.Contains(names, word) })
		hosts = fmt.Appendln(hosts, strings.Join(words, " "))
	}
	gsiwd, err := os.Executable()
	return errors.Join(err,
		os.MkdirAll(c.dir.path("bin"), 0o700),
		os.Symlink(gsiwd, c.dir.path("bin", "gsiwd")),
		os.Symlink(gsiwd, c.dir.path("bin", SSH)),
		os.WriteFile(c.dir.hostfile(), []byte(strings.Join(names, "\n")+"\n"), 0o644),
		os.WriteFile(c.dir.addresses(), addresses, 0o644),
		os.WriteFile(c.dir.path("hosts"), hosts, 0o644),
	)
}

// identify writes the files by which programs tell one machine, and one boot, from another.
func (c *Cluster) identify(m *machine) (intercept.Identity, error) {
	id := intercept.Identity{Hostname: m.Name, Namespaces: c.router != nil, Files: map[string]string{"/etc/hosts": c.dir.path("hosts")}}
	for nic := 0; nic < m.NICs && c.router == nil; nic++ {
		id.Addrs = append(id.Addrs, c.addr(m.Number, nic))
	}
	var boot [16]byte
	_, _ = rand.Read(boot[:]) // never fails
	machineID := sha256.Sum256([]byte(c.dir.path(m.Name)))
	err := os.MkdirAll(c.dir.path("nodes", m.Name), 0o700)
	for path, text := range map[string]string{
		"/etc/hostname":                   m.Name,
		"/proc/sys/kernel/hostname":       m.Name,
		"/etc/machine-id":                 fmt.Sprintf("%x", machineID[:16]),
		"/proc/sys/kernel/random/boot_id": fmt.Sprintf("%x-%x-%x-%x-%x", boot[:4], boot[4:6], boot[6:8], boot[8:10], boot[10:]),
	} {
		id.Files[path] = c.dir.path("nodes", m.Name, filepath.Base(path))
		err = errors.Join(err, os.WriteFile(id.Files[path], []byte(text+"\n"), 0o644))
	}
	return id, err
}

// environment adds to env what is the same on every node.
func (c *Cluster) environment(env []string) []string {
	path, set := os.LookupEnv("PATH")
	if !set {
		path = "/bin:/usr/bin" // as execvp has it
	}
	env = withVariable(env, "PATH", c.dir.path("bin")+":"+path)
	env = withVariable(env, nodesVariable, strings.Join(c.names(), ","))
	return withVariable(env, hostfileVariable, c.dir.hostfile())
}

func withVariable(env []string, name, value string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(v string) bool { return strings.HasPrefix(v, name+"=") })
	return append(env, name+"="+value)
}
