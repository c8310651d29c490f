.PHONY: bench-trainer
bench: bench-trainer
bench-trainer: build $(VENV)/ready
	$(PYTHON) bench/trainer.py
