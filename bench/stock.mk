.PHONY: bench-stock
bench: bench-stock
bench-stock: python bin/relay $(VENV)/ready
	PYTHONPATH=python $(PYTHON) bench/stock.py
