# None of these targets is part of `make test` or `make bench-all`.
.PHONY: test-gpu gpu-bundle bench-gpu test-nccl-wheels
BUNDLE := bin/fedcomm-gpu-tests

test-gpu: gpu-bundle
	@if command -v nvidia-smi >/dev/null; then $(BUNDLE)/run.sh; else \
		echo "No test has run, since this machine has no nvidia-smi. Unpack $(BUNDLE).tar.gz on one with a GPU, and start its run.sh."; fi

gpu-bundle:
	rm -rf $(BUNDLE)
	mkdir -p $(BUNDLE)/bench
	CGO_ENABLED=0 GOOS=linux go build -ldflags=-s -o $(BUNDLE) ./cmd/fedcomm ./examples/gpu-histogram
	CGO_ENABLED=0 GOOS=linux go test -ldflags=-s -c -o $(BUNDLE)/gpu.test ./tests/gpu
	cp tests/gpu/run.sh $(BUNDLE)
	cp bench/gpu.py bench/common.py $(BUNDLE)/bench
	mkdir $(BUNDLE)/bin && ln -s ../fedcomm $(BUNDLE)/bin/fedcomm
	tar -C bin -czf $(BUNDLE).tar.gz $(notdir $(BUNDLE))

bench-gpu: build
	python3 bench/gpu.py

# The oldest and the newest NCCL that we support. This needs no GPU, but takes 850 MB of disk.
NCCL_WHEELS := $(addprefix $(TOOLS)/nccl/,cu11-2.13.4 cu12-2.32.7 cu13-2.32.7)

test-nccl-wheels: $(NCCL_WHEELS)
	go test -v -count=1 -tags ncclwheels ./plugins/nccl -run TestWheels -args $(NCCL_WHEELS)

$(TOOLS)/nccl/%: | $(VENV)/ready
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --target $@ nvidia-nccl-$(subst -,==,$*)
