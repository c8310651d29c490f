.PHONY: bench-trainer
bench: bench-trainer
bench-trainer: build $(VENV)/ready
	$(PYTHON) bench/trainer.py

.PHONY: bench-defaults
bench: bench-defaults
bench-defaults: build $(VENV)/ready
	$(PYTHON) bench/defaults.py
