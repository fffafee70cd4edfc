package verbs

import "testing"

func TestPSNOrderSurvivesWrap(t *testing.T) {
	for _, c := range []struct {
		p    PSN
		n    int
		want PSN
	}{{0xffffff, 1, 0}, {0xfffffe, 5, 3}, {2, -3, 0xffffff}, {0, 1<<23 - 1, 0x7fffff}} {
		got := c.p.Add(c.n)
		if got != c.want || got.Sub(c.p) != c.n {
			t.Errorf("%#x + %d = %#x at distance %d, want %#x", c.p, c.n, got, got.Sub(c.p), c.want)
		}
	}
}
