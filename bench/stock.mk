.PHONY: bench-stock
bench-all: bench-stock
bench-stock: python bin/relay $(VENV)/ready $(NEWEST)/ready
	PYTHONPATH=python $(PYTHON) bench/stock.py $(OPTIONS)
