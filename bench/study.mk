.PHONY: bench-study
bench-all: bench-study
bench-study: build bin/relay $(VENV)/ready
	$(PYTHON) bench/study.py $(OPTIONS)
