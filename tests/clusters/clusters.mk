SLURM := $(TOOLS)/slurm

# Needs root, for Slurm. The namespaces keep its daemons and the launchers off the
# network, and end whatever is left running.
.PHONY: test-clusters
test-clusters: python plugin-mpi $(VENV)/clusters $(SLURM)/ready $(TOOLS)/peers/bin/mpirun $(TOOLS)/mpich/bin/mpiexec
	$(MAKE) plugin-mpi MPICC=$(TOOLS)/mpich/bin/mpicc MPI_PLUGIN_DIR=$(TOOLS)/mpich/plugins MPICH_CC=cc
	unshare --net --uts --pid --fork --kill-child --mount-proc \
		sh -c 'ip link set lo up && hostname localhost && FEDCOMM_TEST_ISOLATED=1 $(PYTHON) -m pytest -q tests/clusters $(OPTIONS)'

$(VENV)/clusters: tests/clusters/requirements.txt $(VENV)/ready
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

# Debian 12's packages are unpacked and not installed, since installing starts their services.
$(SLURM)/ready:
	mkdir -p $(SLURM)/debs
	cd $(SLURM)/debs && apt-get download -qq slurmd slurmctld slurm-client slurm-wlm-basic-plugins libhwloc15 libmunge2
	for package in $(SLURM)/debs/*.deb; do dpkg -x $$package $(SLURM) || exit; done
	touch $@

$(TOOLS)/mpich/bin/mpiexec:
	micromamba create --quiet --yes --prefix $(TOOLS)/mpich --channel conda-forge mpich=4
