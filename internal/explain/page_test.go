//go:build full

package explain

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gsiw/internal/wiretest"
)

// show opens the page of a trace or a capture.
func (b *browser) show(t *testing.T, file []byte) {
	t.Helper()
	b.t = t
	var page bytes.Buffer
	story, err := Read(bytes.NewReader(file))
	if err == nil {
		_, err = WriteHTML(&page, story, Filter{}, "<h6>")
	}
	path := filepath.Join(t.TempDir(), "page.html")
	if err == nil {
		err = os.WriteFile(path, page.Bytes(), 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	b.open(path)
}

func (b *browser) expectDetail(want ...string) {
	b.t.Helper()
	expectText(b.t, b.eval(`document.getElementById("detail").innerText`), want...)
}

func (b *browser) expect(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression); got != want {
		b.t.Errorf("%s is %s, want %s", expression, got, want)
	}
}

const (
	selectedRow = `document.querySelector('[aria-selected="true"]')`
	goesLeft    = selectedRow + `.querySelector(".leftward") !== null`
	fewRows     = `document.querySelectorAll(".row").length < 100`
	inView      = `(r => r.top >= 0 && r.bottom <= innerHeight)(` + selectedRow + `.getBoundingClientRect())`
)

func TestFullPage(t *testing.T) {
	b := newBrowser(t)

	t.Run("trace by keyboard", func(t *testing.T) {
		b.show(t, version1)
		b.expectDetail("WQE: send of 16 bytes", "siw send WQE", "RTS")
		b.press("/", "#", "1", "3", "Enter", "Home")
		b.expectDetail("rxe send WQE", "184 length 0x7d0 (2000)", "208 addr 0x55ae7a75c000", "The 11 steps of request #13")
		b.expect(goesLeft, "false")
		b.press("n")
		b.expectDetail("lost: it never arrives", "BTH", "psn 0x8dbea1 (9289377)")
		b.expect(selectedRow+`.querySelector(".lost") !== null`, "true")
		b.press("End", "ArrowLeft")
		b.expectDetail("RC acknowledge", "AETH")
		b.expect(goesLeft, "true")
		b.press("ArrowDown")
		b.expectDetail("CQE: send SUCCESS", "rxe CQE")
	})

	t.Run("capture by mouse", func(t *testing.T) {
		b.show(t, wiretest.File(t, "rxe-rnr"))
		b.eval(`document.querySelector(".row.trouble").click()`)
		b.expectDetail("frame 2", "RNR NAK: no receive was posted", "AETH", "crc")
		b.expect(goesLeft, "true")
		b.eval(`document.getElementById("trouble").click()`)
		b.expect(`document.querySelectorAll(".row").length`, "6")
	})

	t.Run("text stays text", func(t *testing.T) {
		b.show(t, []byte(hostile))
		b.expectDetail("WQE: <h6>{{script}}", "<img src=x onerror=alert(1)>", "</script><h6> 0xff")
		b.press("ArrowDown")
		b.expectDetail("<script>alert(1)</script>")
		b.expect(`document.querySelectorAll("h6, img").length + " " + document.scripts.length`, "0 2")
	})

	t.Run("a lane for each node", func(t *testing.T) {
		const nodes = 12
		var file strings.Builder
		for n := range nodes {
			fmt.Fprintf(&file, `{"kind":"packet","op":"send_only","node":"<h6>%d","dev":"rxe0","qpn":16,"peer_node":"<h6>%d","peer_dev":"rxe0","peer_qpn":16}`+"\n", n, (n+1)%nodes)
		}
		b.show(t, []byte(file.String()))
		b.expect(`[...document.querySelectorAll(".lane b")].map(b => b.innerText).slice(8).join()`, "<h6>8,<h6>9,<h6>10,<h6>11")
		b.expect(goesLeft, "false")
		b.press("End")
		b.expectDetail("<h6>11 rxe0 QP 16 → <h6>0 rxe0 QP 16")
		b.expect(goesLeft, "true")
		b.expect(`document.querySelector(".lane:last-child").getBoundingClientRect().left < innerWidth`, "true")
		b.eval(`(s => { s.value = "<h6>3"; s.form.oninput(); })(document.getElementById("node"))`)
		b.expect(`document.querySelectorAll(".row").length`, "2")
	})

	t.Run("findings", func(t *testing.T) {
		b.show(t, []byte(findings))
		b.expectDetail("bug: it changed", "posted at <h6>, a.c:2", "A NIC may")
		b.expect(`document.querySelector(".trouble .chip").innerText`, "error: buffer-changed")
	})

	t.Run("no events", func(t *testing.T) {
		b.show(t, []byte(`{"gsiwd_trace":1}`))
		b.press("ArrowDown", "n", "ArrowRight")
		b.expectDetail("No event is selected")
	})

	t.Run("100,000 events", func(t *testing.T) {
		const events = 100_000
		var file strings.Builder
		for n := range events - 1 {
			fmt.Fprintf(&file, `{"t":%d,"kind":"packet","op":"send_only","dev":"rxe0","qpn":%d,"peer_dev":"rxe0","peer_qpn":%d,"req":%d,"psn":%d}`+"\n",
				n*1000, 16+n%64, 16+n%64^1, 1+n/4, n)
		}
		file.WriteString(`{"kind":"fault","op":"reset","dev":"rxe0","rule":"the last one"}`)
		b.show(t, []byte(file.String()))
		b.press("PageDown", "n")
		b.expectDetail("the last one")
		b.expect(selectedRow+`.ariaPosInSet`, fmt.Sprint(events))
		b.expect(fewRows+" && "+inView, "true")
		b.press("/", "5", "4", "3", "2", "1", "Enter")
		b.expectDetail("PSN 54321")
	})
}
