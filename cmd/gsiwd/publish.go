package main

import (
	"errors"
	"fmt"
	"os"

	"gsiw/internal/annotate"
	"gsiw/internal/check"
)

// annotateVariable names the checkout of a GitHub job that wants annotations. The action sets it.
const annotateVariable = "GSIWD_ANNOTATE"

// createSARIF comes before anything runs, so that a bad path is known at once.
func (f *checkFlags) createSARIF(checking bool) (err error) {
	if f.sarif != "" && !checking {
		return errors.New("--sarif saves findings, so the devices need --check")
	}
	f.sarifFile, err = createOutput(f.sarif)
	return err
}

func (f *checkFlags) saveSARIF(findings []check.Finding) error {
	if f.sarifFile == nil {
		return nil
	}
	return errors.Join(annotate.SARIF(f.sarifFile, version(), findings), f.sarifFile.Close())
}

// publish hands the findings of a run to the tools that have asked for them.
func (f *checkFlags) publish(findings []check.Finding) error {
	if workspace := os.Getenv(annotateVariable); workspace != "" && len(findings) > 0 {
		fmt.Fprintln(os.Stderr) // the runner heeds only whole lines, and COMMAND may have left half of one
		for _, found := range findings {
			fmt.Fprintln(os.Stderr, annotate.GitHub(found, workspace))
		}
	}
	return f.saveSARIF(findings)
}
