package nic

import (
	"fmt"
	"strings"
)

// leaksNamed is how many objects of a kind a report names.
const leaksNamed = 4

// Leaked reports what a program has left for the kernel to destroy.
func (f *Fabric) Leaked(device string, pid int, command, objects string) {
	if f.opts.Leak != nil {
		f.opts.Leak(Problem{Device: device, PID: pid, What: command + " left undestroyed", Reason: objects})
	}
}

// reportLeaks is called as the context closes.
func (c *Context) reportLeaks() {
	if c.dev.fabric.opts.Leak == nil {
		return
	}
	var list []string
	list = appendLeaks(list, "QP", c.QPs(), func(q *QP) string { return fmt.Sprintf("%d (%v, %v)", q.num, q.cfg.Type, q.State()) })
	list = appendLeaks(list, "SRQ", c.SRQs(), numbered)
	list = appendLeaks(list, "CQ", c.CQs(), numbered)
	list = appendLeaks(list, "AH", c.AHs(), numbered)
	list = appendLeaks(list, "MW", c.MWs(), func(w *MW) string { return w.Key().String() })
	list = appendLeaks(list, "MR", c.MRs(), func(m *MR) string {
		return fmt.Sprintf("%v (%d bytes at %#x)", m.Key(), m.Layout().Length, m.Layout().Addr)
	})
	list = appendLeaks(list, "PD", c.PDs(), numbered)
	if len(list) > 0 {
		c.dev.fabric.Leaked(c.dev.cfg.Name, c.cfg.PID, c.cfg.Command, strings.Join(list, "; "))
	}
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
