version: "2"

run:
  timeout: 20m
  build-tags:
    - ncclwheels

linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - nilnesserr
    - unconvert
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
