.PHONY: bench-mpi
bench-all: bench-mpi
bench-mpi: build $(VENV)/ready $(TOOLS)/peers/bin/tcp_mpi
	$(MAKE) plugin-mpi MPICC=$(TOOLS)/peers/bin/mpicc MPI_PLUGIN_DIR=$(TOOLS)/peers/plugins OMPI_CC=cc
	$(PYTHON) bench/mpi.py $(OPTIONS)
