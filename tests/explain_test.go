package tests

import (
	"testing"

	"gsiw/internal/wiretest"
	"gsiw/tests/internal/harness"
)

func TestExplainCapture(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	rnr := s.WriteFile("rnr.pcap", string(wiretest.File(t, "rxe-rnr")))
	rping := s.WriteFile("rping.pcap", string(wiretest.File(t, "rxe-rping")))
	badKey := s.WriteFile("badkey.pcap", string(wiretest.File(t, "siw-badkey")))

	s.Exec("gsiwd", "explain", rnr, "--errors").OK().Contains("no receive was posted", "6 of 8 events")
	s.Exec("gsiwd", "explain", "--qpn", "0x1b", rping).OK().Contains("RC read_request", "24 of 29 events").Lacks("CM REQ")
	s.Exec("sh", "-c", "gzip < "+badKey+" | gsiwd explain -").OK().Contains("MPA request", "RDMAP: invalid STag")
	s.Exec("gsiwd", "explain", s.WriteFile("notes", "hello")).Exits(125).Contains("notes: the file is not a trace, pcap or pcapng")
	s.Exec("gsiwd", "explain").Exits(125).Contains("one FILE")
}
