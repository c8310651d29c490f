.PHONY: bench-boundary
bench: bench-boundary
bench-boundary: build $(VENV)/ready
	$(PYTHON) bench/boundary.py
