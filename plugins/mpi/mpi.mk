MPICC ?= mpicc
MPI_PLUGIN_DIR ?= bin
# Go's cache goes by the compiler's path, so a bare name would mix up two MPI libraries.
WITH_MPI = mpicc=$$(command -v $(MPICC)) || { echo "There is no $(MPICC). Install MPI or load its module, or set MPICC."; exit 1; }; \
	CGO_ENABLED=1 CC=$$mpicc

.PHONY: plugin-mpi lint-mpi
plugin-mpi:
	@$(WITH_MPI) go build -tags mpi -o $(MPI_PLUGIN_DIR)/ ./cmd/fedcomm-plugin-mpi

lint: lint-mpi
lint-mpi: programs $(GOTOOLS)/golangci-lint
	@$(WITH_MPI) $(GOTOOLS)/golangci-lint run --build-tags mpi ./plugins/mpi ./cmd/fedcomm-plugin-mpi
