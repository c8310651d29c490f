"""These tests start real launchers. `make test-clusters` installs them, and isolates them from the network."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

if "FEDCOMM_TEST_ISOLATED" not in os.environ:
    pytest.exit("the launchers listen on every interface; run `make test-clusters`")
for name in [name for name in os.environ if name.startswith(("COMMUNICATOR", "SLURM_"))]:
    del os.environ[name]
os.environ["PATH"] = f"{ROOT / 'bin'}:{os.environ['PATH']}"
os.environ["PYTHONPATH"] = f"{ROOT / 'python'}:{Path(__file__).parent}"
os.environ["OMPI_ALLOW_RUN_AS_ROOT"] = os.environ["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1"
os.chdir(ROOT)


@pytest.fixture(scope="session")
def expected(tmp_path_factory):
    """The model that `fedcomm run` trains."""
    from launching import run, train

    model = tmp_path_factory.mktemp("expected") / "model.json"
    run("fedcomm", "run", "-n", 3, *train(model))
    return model.read_bytes()
