package numbers

import (
	"errors"
	"slices"
	"syscall"
	"testing"
)

func TestANumberComesBackLast(t *testing.T) {
	table := New[int]("max_qp", 3)
	var got []uint32
	for i := range 4 {
		n, _ := table.Add(&i)
		if got = append(got, n); i == 0 {
			table.Remove(n)
		}
	}
	if _, err := table.Add(new(int)); !slices.Equal(got, []uint32{16, 17, 18, 16}) || !errors.Is(err, syscall.ENOMEM) || *table.Get(16) != 3 {
		t.Errorf("the numbers are %v, and then %v", got, err)
	}
}
