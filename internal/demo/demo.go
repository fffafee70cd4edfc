// Package demo is a guided tour of RDMA. It runs two devices on virtual time,
// and tells what their trace says that they did.
package demo

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"time"

	"gsiw/internal/explain"
	"gsiw/internal/observe"
	"gsiw/internal/rack"
	"gsiw/internal/trace"
)

// sceneLength is the virtual time that each scene has, and more than it needs.
const sceneLength = time.Second

type scene struct {
	title, narration string
	// act starts the scene, and returns what to say once it has played out.
	act func(s *stage) (outcome func() string)
}

// Run plays the tour.
func Run(out io.Writer) error {
	var recording bytes.Buffer
	fabric := rack.NewVirtual(0, observe.Trace(trace.NewWriter(&recording)))
	s, err := newStage(fabric)
	if err != nil {
		return err
	}
	page := &bytes.Buffer{}
	fmt.Fprintln(page, prologue)
	for i, sc := range scenes {
		if i == len(scenes)-1 { // checking makes keys and numbers random, so it comes last
			if err := s.addChecked(); err != nil {
				return err
			}
		}
		told := bytes.Count(recording.Bytes(), []byte("\n"))
		outcome := sc.act(s)
		fabric.Advance(sceneLength)
		fmt.Fprintf(page, "\n%d. %s\n\n%s\n\n", i+1, sc.title, sc.narration)
		if err := cmp.Or(s.err, tell(page, recording.Bytes(), told)); err != nil {
			return fmt.Errorf("%s: %w", sc.title, err)
		}
		fmt.Fprintf(page, "\n=> %s\n", outcome())
	}
	fmt.Fprintf(page, "\n%s\n", epilogue)
	_, err = page.WriteTo(out)
	return err
}

// tell explains the lines of a trace after the first skip.
func tell(out io.Writer, recording []byte, skip int) error {
	story, err := explain.Read(bytes.NewReader(recording))
	if err != nil {
		return err
	}
	rest := func(yield func(explain.Event, error) bool) {
		for e, err := range story {
			if (err != nil || e.Record > skip) && !yield(e, err) {
				return
			}
		}
	}
	return explain.WriteText(out, rest, explain.Filter{}, false)
}
