.PHONY: bench-stock
bench: bench-stock
bench-stock: python bin/relay $(VENV)/ready $(NEWEST)/ready
	PYTHONPATH=python $(PYTHON) bench/stock.py
