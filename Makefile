# Everything that these targets install goes under .tools.
TOOLS := $(CURDIR)/.tools
VENV ?= $(TOOLS)/venv
GOTOOLS ?= $(TOOLS)/bin
PYTHON := $(VENV)/bin/python
MODULE := github.com/fedcomm/fedcomm
PROTOS = $(shell git ls-files '*.proto')
GO_MODULES = $(dir $(shell git ls-files '*go.mod'))

.PHONY: build quick test test-go test-race test-race-all lint generate bench bench-all clean
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -o bin/fedcomm ./cmd/fedcomm

.PHONY: tools programs
tools: programs $(VENV)/ready $(GOTOOLS)/golangci-lint
test-go test-race test-race-all lint: programs
programs:
	@tests/need-programs.sh

# The tests of the whole product are left out here. They run a binary, whose changes Go's cache of results cannot see.
PACKAGES = $$(go list ./... | grep -v '^$(MODULE)/tests')

quick: $(VENV)/ready
	go test -short -p 4 $(PACKAGES)
	go test -count=1 ./tests -run 'TestImportsPointDown|TestNoPackageDepends'
	$(VENV)/bin/ruff check .

# A test that would skip for want of a tool fails here instead. Without the GORACE option, every
# plugin process would take a second to exit. Many tests only wait, so more packages run than there are cores.
GO_TEST = FEDCOMM_TEST_STRICT=1 FEDCOMM_TEST_PYTHON=$(PYTHON) FEDCOMM_TEST_NEWEST_PYTHON=$(NEWEST)/bin/python GORACE=atexit_sleep_ms=0 \
	$(GOTOOLS)/gotestsum --format-hide-empty-pkg --jsonfile $(TOOLS)/$@.json -- -count=1 -p 3 -timeout 15m
SLOWEST = @echo "The slowest tests:"; $(GOTOOLS)/gotestsum tool slowest --jsonfile $(TOOLS)/$@.json --num 10

test: test-go test-race
test-go test-race test-race-all: $(GOTOOLS)/gotestsum
test-go test-race-all: $(VENV)/ready

# Those that take longest start first.
test-go:
	$(GO_TEST) ./tests/wan ./tests/plugins ./tests/gpu ./plugins/... ./...
	$(SLOWEST)

# The packages left out spend their time on arithmetic, which the detector slows tenfold. test-race-all has them.
test-race:
	$(GO_TEST) -race -short ./tests/gpu $$(echo "$(PACKAGES)" | grep -Ev '/boost/(private|assess)')
	$(SLOWEST)

test-race-all:
	$(GO_TEST) -race ./...

lint: $(VENV)/ready $(GOTOOLS)/golangci-lint generate-check
	for module in $(GO_MODULES); do \
		(cd $$module && go mod tidy -diff && go vet ./... && $(GOTOOLS)/golangci-lint run --config $(CURDIR)/.golangci.yml) || exit; \
	done
	for os in linux darwin; do CGO_ENABLED=0 GOOS=$$os GOARCH=arm64 go build ./... || exit; done
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

generate: $(VENV)/ready $(GOTOOLS)/protoc-gen-go $(GOTOOLS)/protoc-gen-go-grpc
	cd internal/collective/reduce/gen && go run . -out ../sum_amd64.s -stubs ../sum_amd64.go -pkg reduce
	cd internal/collective/reduce/gen && go run ./secure -out ../../../../plugins/federated/internal/secure/kernels_amd64.s \
		-stubs ../../../../plugins/federated/internal/secure/kernels_amd64.go -pkg secure
	PATH="$(GOTOOLS):$$PATH" $(PYTHON) -m grpc_tools.protoc -I. \
		--go_out=module=$(MODULE):. --go-grpc_out=module=$(MODULE):. $(PROTOS)
	go test ./internal/settings ./cmd/fedcomm -run TestReferencePage -update

.PHONY: generate-check
generate-check:
	@state() { git status --porcelain; git diff; }; before=$$(state); $(MAKE) -s generate || exit; \
	[ "$$before" = "$$(state)" ] || { echo "Generated files were out of date. Commit what make generate wrote."; exit 1; }

include python/python.mk plugins/mpi/mpi.mk tests/tests.mk tests/clusters/clusters.mk

# The tables of docs/performance.md, and the README's chart.
bench:
	$(MAKE) bench-federated-training OPTIONS='--only wan --chart docs/images/link.png'
	$(MAKE) bench-stock OPTIONS='--only "own|direct|lightgbm"'
	$(MAKE) bench-trainer OPTIONS='--only speed'
	$(MAKE) bench-federated
	$(MAKE) bench-tcp OPTIONS='--ops allreduce'
	$(MAKE) bench-privacy

# Each benchmark adds itself to this target, from its own file.
bench-all:
include $(wildcard bench/*.mk)

clean:
	rm -rf bin .tools

# XGBoost comes without its dependencies, which add a large NCCL wheel. Version 3.2
# is the last whose own federation, our peer, can train.
$(VENV)/ready: requirements.txt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r requirements.txt
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps xgboost==3.2.0
	touch $@

# Compiling it takes minutes, which conda-forge's build spares.
GOLANGCI := 2.12.2
$(GOTOOLS)/golangci-lint:
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --prefix $(TOOLS)/golangci --channel conda-forge golangci-lint=$(GOLANGCI)
	mkdir -p $(@D) && cp $(TOOLS)/golangci/bin/golangci-lint $@
else
	GOBIN=$(GOTOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI)
endif

$(GOTOOLS)/gotestsum:
	GOBIN=$(GOTOOLS) go install gotest.tools/gotestsum@v1.13.0

$(GOTOOLS)/protoc-gen-go:
	GOBIN=$(GOTOOLS) go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12

$(GOTOOLS)/protoc-gen-go-grpc:
	GOBIN=$(GOTOOLS) go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
