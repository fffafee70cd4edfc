package observe

import (
	"fmt"
	"strings"

	"gsiw/internal/cm"
	"gsiw/internal/nic"
)

// leaksNamed is how many objects of a kind a report names.
const leaksNamed = 4

// Leaks is an observer that reports what programs leave for the kernel to destroy.
type Leaks func(Problem)

// Observe implements nic.Observer.
func (report Leaks) Observe(e nic.Event) {
	var command, objects string
	switch e := e.(type) {
	case nic.Closing:
		command, objects = e.Context.Command(), leftIn(e.Context)
	case cm.Leaked:
		command, objects = e.Command, "1 rdma_cm id"
		if e.IDs > 1 {
			objects = fmt.Sprint(e.IDs, " rdma_cm ids")
		}
	}
	if objects != "" {
		report(problemAt(e, Kind{Code: Leak, What: command, Reason: objects}))
	}
}

func leftIn(c *nic.Context) string {
	var list []string
	list = appendLeaks(list, "QP", c.QPs(), func(q *nic.QP) string { return fmt.Sprintf("%d (%v, %v)", q.Num(), q.Config().Type, q.State()) })
	list = appendLeaks(list, "SRQ", c.SRQs(), numbered)
	list = appendLeaks(list, "CQ", c.CQs(), numbered)
	list = appendLeaks(list, "AH", c.AHs(), numbered)
	list = appendLeaks(list, "MW", c.MWs(), func(w *nic.MW) string { return w.Key().String() })
	list = appendLeaks(list, "MR", c.MRs(), func(m *nic.MR) string {
		return fmt.Sprintf("%v (%d bytes at %#x)", m.Key(), m.Layout().Length, m.Layout().Addr)
	})
	return strings.Join(appendLeaks(list, "PD", c.PDs(), numbered), "; ")
}

func numbered[T interface{ Num() uint32 }](object T) string { return fmt.Sprint(object.Num()) }

func appendLeaks[T any](list []string, kind string, objects []T, name func(T) string) []string {
	if len(objects) == 0 {
		return list
	}
	var names []string
	for _, o := range objects[:min(len(objects), leaksNamed)] {
		names = append(names, name(o))
	}
	text := kind + " " + strings.Join(names, ", ")
	if more := len(objects) - leaksNamed; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return append(list, text)
}
