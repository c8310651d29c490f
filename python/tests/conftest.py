import os

import jobs
import pytest

for name in [name for name in os.environ if name.startswith(("COMMUNICATOR", "XGBOOST_COMMUNICATOR", "FEDERATED_"))]:
    del os.environ[name]
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def federated(tmp_path_factory):
    federation = jobs.Federation(tmp_path_factory.mktemp("federation"))
    yield federation
    federation.close()


@pytest.fixture(params=["tcp", "federated"])
def job(request):
    """The settings of three ranks, under each communicator."""
    return jobs.tcp() if request.param == "tcp" else request.getfixturevalue("federated")()
