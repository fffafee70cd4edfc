package kernel

import (
	"cmp"

	"gsiw/internal/nic"
	"gsiw/internal/uapi/ibdev"
	"gsiw/verbs"
)

// describe returns the registered devices. It runs inside the engine.
func (k *Kernel) describe() (described []ibdev.Device) {
	for number, dev := range k.devices {
		if dev.Up() {
			described = append(described, dev.describe(number))
		}
	}
	return described
}

func (dev *device) describe(number int) ibdev.Device {
	card := dev.card
	d := ibdev.Device{
		Name: dev.Name(), Index: dev.Index(), Number: number, GUID: dev.GUID(),
		Transport: dev.Model().Transport, Unspecified: dev.Model().Unspecified, CapFlags: uint64(card.Caps(dev.Model())),
		Driver: card.Module, DriverID: card.DriverID, ABI: card.ABIVersion,
		Description: card.Description, Firmware: card.Firmware, PCI: (*ibdev.PCI)(card.PCI), Attributes: card.Attributes,
	}
	for _, p := range dev.Ports() {
		port := DescribePort(p)
		port.CapFlags, port.LID, port.Width, port.Speed = uint32(card.PortCaps), cmp.Or(p.LID(), verbs.LID(card.LID)), card.Width, card.Speed
		if d.Unspecified {
			port.Netdev = ibdev.Netdev{}
		}
		if card.HWCounters != nil {
			port.HWCounters = nil
			for _, c := range card.HWCounters(&p.Net().Counters) {
				port.HWCounters = append(port.HWCounters, ibdev.Counter(c))
			}
		}
		if card.PCI != nil {
			port.Counters = append(port.Counters, linkCounters...)
		}
		d.Ports = append(d.Ports, port)
	}
	return d
}

// linkCounters count what cannot happen without a cable. Monitoring tools read them on every card.
var linkCounters = []ibdev.Counter{
	{Name: "VL15_dropped"}, {Name: "excessive_buffer_overrun_errors"}, {Name: "link_error_recovery"},
	{Name: "local_link_integrity_errors"}, {Name: "port_rcv_remote_physical_errors"}, {Name: "port_rcv_switch_relay_errors"},
	{Name: "port_xmit_constraint_errors"}, {Name: "port_xmit_wait"}, {Name: "symbol_error"},
}

// DescribePort returns what a port has that is not particular to its card.
func DescribePort(p *nic.Port) ibdev.Port {
	link, c := p.Link(), &p.Net().Counters
	port := ibdev.Port{Up: p.Active(), Netdev: ibdev.Netdev{Name: link.Netdev, Index: link.IfIndex, MAC: link.MAC}, RoCEv1: link.RoCEv1}
	port.SubnetLID, port.PKeys = p.LID(), p.PKeys()
	for i := range p.GIDTableLen() {
		gid, _ := p.GID(i) // zero for an empty entry
		port.GIDs = append(port.GIDs, gid)
	}
	const word = 4 // the unit in which InfiniBand counts data
	port.Counters = []ibdev.Counter{
		{Name: "link_downed", Value: c.LinkDowned},
		{Name: "port_rcv_constraint_errors", Value: c.BadPKey},
		{Name: "port_rcv_data", Value: c.RcvdBytes / word},
		{Name: "port_rcv_errors", Value: c.Malformed},
		{Name: "port_rcv_packets", Value: c.RcvdPackets},
		{Name: "port_xmit_data", Value: c.SentBytes / word},
		{Name: "port_xmit_discards", Value: c.Lost},
		{Name: "port_xmit_packets", Value: c.SentPackets},
	}
	// The names, and their order, are those of Linux's rxe.
	port.HWCounters = []ibdev.Counter{
		{Name: "sent_pkts", Value: c.SentPackets},
		{Name: "rcvd_pkts", Value: c.RcvdPackets},
		{Name: "duplicate_request", Value: c.DuplicateRequest},
		{Name: "out_of_seq_request", Value: c.OutOfSeqRequest},
		{Name: "rcvd_rnr_err", Value: c.RcvdRNRErr},
		{Name: "send_rnr_err", Value: c.SendRNRErr},
		{Name: "rcvd_seq_err", Value: c.RcvdSeqErr},
		{Name: "ack_deferred"}, // the engine never puts an ACK off
		{Name: "retry_exceeded_err", Value: c.RetryExceeded},
		{Name: "retry_rnr_exceeded_err", Value: c.RNRRetryExceeded},
		{Name: "completer_retry_err", Value: c.CompleterRetry},
		{Name: "send_err", Value: c.Lost},
		{Name: "link_downed", Value: c.LinkDowned},
		{Name: "rdma_sends", Value: c.RDMASends},
		{Name: "rdma_recvs", Value: c.RDMARecvs},
	}
	return port
}

// resources lists what programs hold on a device. It runs inside the engine.
func (k *Kernel) resources(dev *nic.Device) (r ibdev.Resources) {
	for _, c := range dev.Contexts() {
		if !c.Dead() {
			addContext(&r, c)
		}
	}
	for _, id := range k.cm.IDs(dev) {
		described := ibdev.CMID{
			Object: ibdev.Object{ID: id.Number, PID: id.PID}, PortSpace: uint16(id.Space), State: uint8(id.State),
			Src: id.Src, Dst: id.Dst, QPN: id.QPN, QPType: id.QPType,
		}
		if id.Port != nil {
			described.Port = id.Port.Num()
		}
		r.CMIDs = append(r.CMIDs, described)
	}
	return r
}

func addContext(r *ibdev.Resources, c *nic.Context) {
	object := func(id uint32) ibdev.Object { return ibdev.Object{ID: id, PID: c.PID()} }
	r.Contexts = append(r.Contexts, object(c.Num()))
	for _, pd := range c.PDs() {
		r.PDs = append(r.PDs, ibdev.PD{Object: object(pd.Num()), Context: c.Num(), Users: pd.Users()})
	}
	users := map[uint32]int{} // of each CQ: Linux counts a QP's two queues apart
	for _, qp := range c.QPs() {
		users[qp.Config().SendCQ.Num()]++
		users[qp.Config().RecvCQ.Num()]++
	}
	for _, srq := range c.SRQs() {
		described := ibdev.SRQ{Object: object(srq.Num()), PD: srq.PD().Num()}
		if cq := srq.CQ(); cq != nil {
			described.CQ = cq.Num()
			users[cq.Num()]++
		}
		r.SRQs = append(r.SRQs, described)
	}
	for _, cq := range c.CQs() {
		r.CQs = append(r.CQs, ibdev.CQ{Object: object(cq.Num()), Context: c.Num(), Entries: int(cq.Entries()), Users: users[cq.Num()]})
	}
	for _, mr := range c.MRs() {
		r.MRs = append(r.MRs, ibdev.MR{Object: object(mr.Num()), PD: mr.PD().Num(), Key: mr.Key(), Length: mr.Layout().Length})
	}
	for _, qp := range c.QPs() {
		described := ibdev.QP{Object: object(uint32(qp.Num())), PD: qp.PD().Num(), Type: qp.Config().Type, Attr: qp.Query()}
		if srq := qp.Config().SRQ; srq != nil {
			described.SRQ, described.HasSRQ = srq.Num(), true
		}
		r.QPs = append(r.QPs, described)
	}
}
