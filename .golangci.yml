version: "2"

run:
  timeout: 15m
  allow-parallel-runners: true

linters:
  default: standard
  settings:
    errcheck:
      # A command has nowhere to report that it could not print.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
