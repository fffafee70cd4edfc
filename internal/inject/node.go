package inject

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"gsiw/internal/fault"
)

// Nodes are the machines of a cluster.
type Nodes interface {
	Names() []string
	// Break carries out a partition, a kill or a freeze of some nodes, until mend is called.
	Break(action fault.Action, nodes []string) (mend func())
}

func (in *Injector) checkNodes(r *fault.Rule) error {
	named := append(r.Node.All(), r.Targets.All()...)
	if len(named) == 0 {
		return nil
	} else if in.Nodes == nil {
		return errors.New("there are no nodes: give gsiwd run --nodes")
	}
	names := in.Nodes.Names()
	for _, name := range named {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no node %q; the nodes are %s", name, abridged(names))
		}
	}
	if r.Action == fault.Partition && !slices.ContainsFunc(names, func(name string) bool { return !r.Targets.Selects(name) }) {
		return errors.New("that is every node, which leaves none on the other side")
	}
	return nil
}

func abridged(names []string) string {
	const most = 8
	if n := len(names); n > most {
		return fmt.Sprintf("%s and so on to %s", strings.Join(names[:most], ", "), names[n-1])
	}
	return strings.Join(names, ", ")
}
