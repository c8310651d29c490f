.PHONY: lib python test-python test-python-gpu

# The library starts the command that lies beside it.
lib: build
	CGO_ENABLED=1 go build -buildmode=c-shared -o bin/libfedcomm.so ./cmd/libfedcomm
	rm -f bin/libfedcomm.h

# Lets the package run from this tree, with PYTHONPATH=python.
python: lib
	mkdir -p python/fedcomm/native
	install bin/fedcomm bin/libfedcomm.so cmd/libfedcomm/fedcomm.h python/fedcomm/native/

# Besides 3.2, the rabit route is tested on the newest XGBoost and, more briefly, on the oldest that it serves.
NEWEST := $(TOOLS)/xgboost-3.4.1
OLDEST := $(TOOLS)/xgboost-2.1.4

tools: $(NEWEST)/ready $(OLDEST)/ready
test: test-python
test-python: programs python $(VENV)/ready $(NEWEST)/ready $(OLDEST)/ready
	$(PYTHON) -m pytest -q
	$(NEWEST)/bin/python -m pytest -q python/tests/test_xgboost.py
	PYTHONPATH=$(OLDEST) $(PYTHON) -m pytest -q python/tests/test_xgboost.py -k 'own_tracker or killed or wrappers'

# The newest XGBoost needs Python 3.12. Where no interpreter on PATH or in pyenv is that new, conda-forge has one.
$(NEWEST)/ready: requirements.txt
	for python in python3 python3.14 python3.13 python3.12 $(HOME)/.pyenv/versions/3.1[2-9]*/bin/python ""; do \
		"$$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && break; \
	done; \
	if [ -n "$$python" ]; then "$$python" -m venv $(@D); else micromamba create -qy -p $(@D) -c conda-forge python=3.12 pip; fi
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -c requirements.txt \
		pytest pytest-timeout scikit-learn $(subst xgboost-,xgboost-cpu==,$(notdir $(@D)))
	touch $@

$(OLDEST)/ready: | $(VENV)/ready
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --target $(@D) $(subst xgboost-,xgboost-cpu==,$(notdir $(@D)))
	touch $@

test-gpu: $(if $(shell command -v nvidia-smi),test-python-gpu)
test-python-gpu: python $(VENV)/ready
	$(PYTHON) -c "import cupy, torch" 2>/dev/null || $(PYTHON) -m pip install --disable-pip-version-check cupy-cuda12x torch
	$(PYTHON) -m pytest -q -m gpu python/tests/test_device.py
