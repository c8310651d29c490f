TCP_PEERS := $(TOOLS)/peers

.PHONY: bench-tcp bench-encryption
bench-all: bench-tcp bench-encryption
bench-tcp: build $(VENV)/ready $(TCP_PEERS)/bin/tcp_mpi
	$(PYTHON) bench/tcp.py $(OPTIONS)

bench-encryption: build $(VENV)/ready
	$(PYTHON) bench/encryption.py

$(TCP_PEERS)/bin/mpirun:
	@command -v micromamba >/dev/null || { echo "Open MPI and Gloo come from conda-forge. Install micromamba first."; exit 1; }
	micromamba create --quiet --yes --prefix $(TCP_PEERS) --channel conda-forge \
		openmpi=5.0.11 pytorch-cpu=2.13.0 python=3.12 numpy

$(TCP_PEERS)/bin/tcp_mpi: bench/tcp_mpi.c | $(TCP_PEERS)/bin/mpirun
	OMPI_CC=cc $(TCP_PEERS)/bin/mpicc -O2 -Wall -o $@ $<
