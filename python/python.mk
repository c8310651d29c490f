.PHONY: lib python test-python

# The library starts the command that lies beside it.
lib: build
	CGO_ENABLED=1 go build -buildmode=c-shared -o bin/libfedcomm.so ./cmd/libfedcomm
	rm -f bin/libfedcomm.h

# Lets the package run from this tree, with PYTHONPATH=python.
python: lib
	mkdir -p python/fedcomm/native
	install bin/fedcomm bin/libfedcomm.so cmd/libfedcomm/fedcomm.h python/fedcomm/native/

test: test-python
test-python: python $(VENV)/ready
	$(PYTHON) -m pytest -q
