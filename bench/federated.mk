.PHONY: bench-federated bench-federated-link bench-federated-scale
bench-all: bench-federated bench-federated-link bench-federated-scale

bench-federated: build $(VENV)/ready
	$(PYTHON) bench/federated.py $(OPTIONS)

bench-federated-link: build bin/relay $(VENV)/ready
	$(PYTHON) bench/federated_link.py

bench-federated-scale: build $(VENV)/ready
	go build -o bin/crowd ./bench/crowd
	$(PYTHON) bench/federated_scale.py
