package network

import (
	"math"
	"slices"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/fifo"
)

const (
	// slice is how much of a slow link's time one QP gets at once, and how far
	// the link may catch up after a late timer.
	slice = time.Millisecond
	// framing is about what Ethernet, IP, UDP and the transport add to a payload.
	framing = 82
)

// throttle holds a port's bursts for as long as a slow link takes to send them.
// Meanwhile QPs wait for their turn, as on a card, and lose nothing.
type throttle struct {
	port    *Port
	rates   []float64 // in bytes a second; the lowest holds
	queue   fifo.Queue[*Burst]
	free    time.Duration // when the link has sent all but the queue
	timer   *engine.Timer
	waiting fifo.Queue[*engine.Task]
	waits   map[*engine.Task]bool
}

// Throttle slows what the port sends to so many bits a second, until restore is called.
func (p *Port) Throttle(bits uint64) (restore func()) {
	if p.throttle == nil {
		p.throttle = &throttle{port: p, free: p.sw.engine.Now(), waits: map[*engine.Task]bool{}}
		p.throttle.timer = p.sw.engine.NewTimer(p.throttle.send)
	}
	t, rate := p.throttle, float64(bits)/8
	t.rates = append(t.rates, rate)
	return func() {
		i := slices.Index(t.rates, rate)
		t.rates = slices.Delete(t.rates, i, i+1)
		t.timer.Set(0)
	}
}

// Credit returns how many packets of requests a QP may send in one turn.
func (p *Port) Credit() int {
	if p.throttle == nil {
		return math.MaxInt32
	}
	return int(max(1, min(p.throttle.rate()*slice.Seconds()/float64(p.mtu), math.MaxInt32)))
}

// Slowed reports whether a throttle still holds earlier bursts. If so, it wakes
// sender once they have gone.
func (p *Port) Slowed(sender *engine.Task) bool {
	t := p.throttle
	if t == nil || t.queue.Len() == 0 {
		return false
	}
	if !t.waits[sender] {
		t.waits[sender] = true
		t.waiting.Push(sender)
	}
	return true
}

func (t *throttle) rate() float64 {
	if len(t.rates) == 0 {
		return math.Inf(1)
	}
	return slices.Min(t.rates)
}

// add cuts a burst into slices, so that the peer's timers see it make progress.
func (t *throttle) add(b *Burst) {
	if n := t.port.Credit(); b.Len() <= n {
		t.queue.Push(b)
	} else {
		for i := 0; i < b.Len(); i += n {
			t.queue.Push(b.Part(i, min(i+n, b.Len())))
		}
		b.Release()
	}
	if !t.timer.Running() {
		t.free = max(t.free, t.port.sw.engine.Now()-slice)
		t.timer.Set(0)
	}
}

func (t *throttle) send() {
	for now := t.port.sw.engine.Now(); t.queue.Len() > 0; {
		b := *t.queue.Front()
		bytes := len(b.Data) + payloadBytes(b.Packets) + framing*b.Len()
		end := t.free + time.Duration(float64(bytes)/t.rate()*float64(time.Second))
		if end > now {
			t.timer.SetAt(end)
			return
		}
		if t.queue.Pop(); b.Stream == nil || !b.Stream.ended {
			t.free = end
			t.port.Link.Carry(b)
		}
	}
	for clear(t.waits); t.waiting.Len() > 0; {
		t.waiting.Pop().Wake()
	}
	if len(t.rates) == 0 {
		t.port.throttle = nil
	}
}
