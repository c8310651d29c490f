.PHONY: bench-boundary
bench-all: bench-boundary
bench-boundary: build $(VENV)/ready
	$(PYTHON) bench/boundary.py
