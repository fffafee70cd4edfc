package fifo

import "testing"

func TestOrderSurvivesGrowingWhileWrapped(t *testing.T) {
	var q Queue[int]
	pushed, popped := 0, 0
	for range 100 {
		for range 3 {
			pushed++
			q.Push(pushed)
		}
		for range 2 {
			if popped++; *q.Front() != popped || q.Pop() != popped {
				t.Fatalf("value %d is out of order", popped)
			}
		}
	}
	if q.Len() != pushed-popped || new(Queue[int]).Pop() != 0 {
		t.Errorf("%d values are left, not %d", q.Len(), pushed-popped)
	}
}
