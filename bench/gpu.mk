# Neither target is part of `make test` or `make bench`, since both need a GPU.
.PHONY: test-gpu gpu-bundle bench-gpu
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
