.PHONY: lib python test-python test-install test-python-gpu test-xgboost-releases

# The library starts the command that lies beside it.
lib: build
	CGO_ENABLED=1 go build -buildmode=c-shared -o bin/libfedcomm.so ./cmd/libfedcomm
	rm -f bin/libfedcomm.h

# Lets the package run from this tree, with PYTHONPATH=python.
python: lib
	mkdir -p python/fedcomm/native
	install bin/fedcomm bin/libfedcomm.so cmd/libfedcomm/fedcomm.h python/fedcomm/native/

# All tests run on XGBoost 3.2, and those of the direct route also on the newest release. The second run takes the
# time that the first spends waiting.
NEWEST := $(TOOLS)/xgboost-3.5.0
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

tools test-go test-race-all: $(NEWEST)/ready
test: test-python
test-python: programs python $(VENV)/ready $(NEWEST)/ready
	log=$$(mktemp); status=0; \
	$(NEWEST)/bin/python -m pytest -q -p no:cacheprovider python/tests/test_xgboost_*.py -k 'not rabit' >$$log 2>&1 & \
	$(PYTHON) -m pytest -q --durations 10 || status=$$?; \
	wait $$! || status=$$?; \
	cat $$log; rm $$log; exit $$status

test-install: programs python $(VENV)/ready
	$(PYTHON) -m pytest -q -m slow

# The newest XGBoost needs Python 3.12. Where no interpreter on PATH or in pyenv is that new, conda-forge has one.
$(NEWEST)/ready: requirements.txt
	for python in python3 python3.14 python3.13 python3.12 $(HOME)/.pyenv/versions/3.1[2-9]*/bin/python ""; do \
		"$$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && break; \
	done; \
	if [ -n "$$python" ]; then "$$python" -m venv $(@D); else micromamba create -qy -p $(@D) -c conda-forge python=3.12 pip; fi
	$(@D)/bin/python $(PIP_INSTALL) -c requirements.txt pytest pytest-timeout scikit-learn pandas pyarrow
	$(@D)/bin/python $(PIP_INSTALL) --no-deps $(subst xgboost-,xgboost==,$(notdir $(@D)))
	touch $@

# Every minor release, from both packages. There is no xgboost-cpu 3.5.0.
XGBOOST_RELEASES := 2.1.4 3.0.5 3.1.3 3.2.0 3.3.0 3.4.1
WHEELS ?= $(XGBOOST_RELEASES:%=xgboost@%) $(XGBOOST_RELEASES:%=xgboost-cpu@%) xgboost@3.5.0

test-xgboost-releases: programs python $(NEWEST)/ready $(WHEELS:%=$(TOOLS)/wheels/%/ready)
	@failed=; for wheel in $(WHEELS); do \
		echo "$$wheel"; \
		PYTHONPATH=$(TOOLS)/wheels/$$wheel $(NEWEST)/bin/python -m pytest -q python/tests/test_xgboost*.py || failed="$$failed $$wheel"; \
	done; \
	[ -z "$$failed" ] || { echo "Failed:$$failed"; exit 1; }

# Releases before 3.2 do not work with the newest pandas and scikit-learn.
$(TOOLS)/wheels/%/ready: | $(NEWEST)/ready
	$(NEWEST)/bin/python $(PIP_INSTALL) --no-deps --target $(@D) $(subst @,==,$*) \
		$(if $(filter 2.1.% 3.0.% 3.1.%,$(lastword $(subst @, ,$*))),'pandas<3' pytz 'scikit-learn<1.8')
	touch $@

test-gpu: $(if $(shell command -v nvidia-smi),test-python-gpu)
test-python-gpu: python $(VENV)/ready
	$(PYTHON) -c "import cupy, torch" 2>/dev/null || $(PYTHON) -m pip install --disable-pip-version-check cupy-cuda12x torch
	$(PYTHON) -m pytest -q -m gpu python/tests/test_device.py

.PHONY: generate-python
generate: generate-python
generate-python:
	go test ./cmd/internal/boosting -run TestPythonHasEveryParameter -update
