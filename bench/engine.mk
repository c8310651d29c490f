.PHONY: bench-engine
bench-all: bench-engine
bench-engine: build bin/relay $(VENV)/ready
	CGO_ENABLED=0 go build -o bin/ ./bench/tensors
	$(PYTHON) bench/engine.py
