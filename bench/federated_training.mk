.PHONY: bench-federated-training
bench-all: bench-federated-training
bench-federated-training: build bin/relay $(VENV)/ready
	$(PYTHON) bench/federated_training.py $(OPTIONS)
