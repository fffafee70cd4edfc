package mlx5

import (
	"gsiw/internal/network"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

// counters are a port's hw_counters, in the order of Linux's driver.
func counters(c *network.Counters) []profile.Counter {
	send, recv := &c.SendErrors, &c.RecvErrors
	return []profile.Counter{
		{Name: "rx_write_requests", Value: c.RcvdWrites},
		{Name: "rx_read_requests", Value: c.RcvdReads},
		{Name: "rx_atomic_requests", Value: c.RcvdAtomics},
		{Name: "rx_dct_connect"},
		{Name: "out_of_buffer", Value: c.SendRNRErr},
		{Name: "out_of_sequence", Value: c.OutOfSeqRequest},
		{Name: "duplicate_request", Value: c.DuplicateRequest},
		{Name: "rnr_nak_retry_err", Value: c.RcvdRNRErr},
		{Name: "packet_seq_err", Value: c.RcvdSeqErr},
		{Name: "implied_nak_seq_err", Value: c.ImpliedNAKs},
		{Name: "local_ack_timeout_err", Value: c.AckTimeouts},
		{Name: "resp_local_length_error", Value: recv[verbs.LocLenErr]},
		{Name: "resp_cqe_error", Value: recv.Total()},
		{Name: "req_cqe_error", Value: send.Total()},
		{Name: "req_remote_invalid_request", Value: send[verbs.RemInvReqErr]},
		{Name: "req_remote_access_errors", Value: send[verbs.RemAccessErr]},
		{Name: "resp_remote_access_errors", Value: c.AccessRefusals},
		{Name: "resp_cqe_flush_error", Value: recv[verbs.WRFlushErr]},
		{Name: "req_cqe_flush_error", Value: send[verbs.WRFlushErr]},
		{Name: "req_transport_retries_exceeded", Value: c.RetryExceeded},
		{Name: "req_rnr_retries_exceeded", Value: c.RNRRetryExceeded},
	}
}

// roceCounters adds those of adaptive retransmission and congestion control, which gsiwd does not do.
func roceCounters(c *network.Counters) []profile.Counter {
	all := counters(c)
	for _, name := range []string{
		"roce_adp_retrans", "roce_adp_retrans_to", "roce_slow_restart", "roce_slow_restart_cnps", "roce_slow_restart_trans",
		"rp_cnp_ignored", "rp_cnp_handled", "np_ecn_marked_roce_packets", "np_cnp_sent",
	} {
		all = append(all, profile.Counter{Name: name})
	}
	return append(all, profile.Counter{Name: "rx_icrc_encapsulated", Value: c.Malformed})
}
