.PHONY: bench-study
bench: bench-study
bench-study: build bin/relay $(VENV)/ready
	$(PYTHON) bench/study.py
