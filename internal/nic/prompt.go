package nic

import "time"

// Linux's siw sends its MPA reply before it starts to watch the socket (see
// siw_accept). What arrives in between lies unread until more follows, so a
// quick initiator can leave rdma_accept waiting for ever. Therefore a peer that
// has sent nothing since its reply gets the ready-to-receive message a few more times.
const (
	firstPrompt   = 250 * time.Millisecond
	lastPrompt    = 4 * time.Second
	promptBackoff = 4
)

func (s *Stream) startPrompting() {
	wait := firstPrompt
	s.prompt = s.fabric().after(wait, func() {
		if s.qp == nil {
			return
		}
		s.qp.core.RepeatRTR()
		if wait *= promptBackoff; wait <= lastPrompt {
			s.prompt.Set(wait)
		}
	})
}

func (s *Stream) stopPrompting() {
	if s.prompt != nil {
		s.prompt.Stop()
	}
}
