.PHONY: bench-trainer
bench-all: bench-trainer
bench-trainer: build $(VENV)/ready
	$(PYTHON) bench/trainer.py $(OPTIONS)

.PHONY: bench-defaults
bench-all: bench-defaults
bench-defaults: build $(VENV)/ready
	$(PYTHON) bench/defaults.py $(OPTIONS)
