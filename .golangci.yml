version: "2"

run:
  build-tags: [failover, chaos, guards]

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - makezero
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    presets:
      # Errors of Close and of printing to the terminal.
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
