package intercept

import "testing"

func TestSearchIsShortHoweverManyAreTaken(t *testing.T) {
	var hints [2]hint
	taken, looks := map[int]bool{}, 0
	free := func(fd int) bool { looks++; return !taken[fd] }
	const files = 2000
	for range files {
		fd, ok := hints[0].search(windows[0], false, free)
		if !ok {
			fd, _ = hints[1].search(windows[1], false, free)
		}
		taken[fd] = true
	}
	if len(taken) != files || looks > 5*files {
		t.Errorf("%d looks found %d numbers", looks, len(taken))
	}
	delete(taken, 800)
	if fd, _ := hints[0].search(windows[0], true, free); fd != 800 {
		t.Errorf("a thorough search found %d, not the one free number", fd)
	}
}

func TestRoom(t *testing.T) {
	for limit, want := range map[uint64]int{256: 0, 1024: 256, 4096: 256 + 64 + 1021} {
		if got := Room(limit); got != want {
			t.Errorf("Room(%d) = %d, want %d", limit, got, want)
		}
	}
}
