.PHONY: bench-federated
bench: bench-federated
bench-federated: build $(VENV)/ready
	$(PYTHON) bench/federated.py
