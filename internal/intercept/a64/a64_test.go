package a64

import "testing"

func TestChangesNothing(t *testing.T) {
	const sp = 0x1000
	x := [31]uint64{0: 1<<64 - 100, 1: 5, 2: sp + 0x18, 5: 7, 7: 7, 8: 79}
	for text, c := range map[string]struct {
		i    Instruction
		want bool
	}{
		"mov x8, #79":       {0xd28009e8, true},
		"mov w8, #79":       {0x528009e8, true},
		"mov x8, #29":       {0xd28003a8, false},
		"mov x0, #-100":     {0x92800c60, true},
		"mov w0, #-100":     {0x12800c60, false},
		"mov x5, x7":        {0xaa0703e5, true},
		"mov x1, x7":        {0xaa0703e1, false},
		"add x2, sp, #0x18": {0x910063e2, true},
		"add x1, x1, #1":    {0x91000421, false},
		"sxtw x0, w0":       {0x93407c00, true},
		"ldr x1, [sp]":      {0xf94003e1, false},
		"svc #0":            {SVC, false},
	} {
		if got := c.i.ChangesNothing(&x, sp); got != c.want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}
