import base64
import json
import os
import subprocess

import jobs
import pytest

for name in [name for name in os.environ if name.startswith(("COMMUNICATOR", "XGBOOST_COMMUNICATOR", "FEDERATED_"))]:
    del os.environ[name]
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Parties write their run records in the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def federated(tmp_path_factory):
    federation = jobs.Federation(tmp_path_factory.mktemp("federation"))
    yield federation
    federation.close()


@pytest.fixture(params=["tcp", "federated"])
def job(request):
    """The settings of three ranks, under each communicator."""
    return jobs.tcp() if request.param == "tcp" else request.getfixturevalue("federated")()


@pytest.fixture(scope="session")
def recorder(tmp_path_factory):
    """Runs a function on three ranks. Returns their results, and each one's calls as (kind, operator, input)."""
    folder = tmp_path_factory.mktemp("recorder")
    build = ["go", "build", "-o", folder / "fedcomm-plugin-recorder", "./python/tests/testdata/recorder"]
    subprocess.run(build, cwd=jobs.ROOT, env=os.environ | {"CGO_ENABLED": "0"}, check=True)

    def calls_in(file):
        lines = map(json.loads, file.read_text().splitlines())
        return [(line["Kind"], line["Operator"], base64.b64decode(line["Input"] or "")) for line in lines]

    def run(function, *arguments):
        files = [folder / f"{rank}.calls" for rank in range(3)]
        plugin = {"COMMUNICATOR": "recorder", "COMMUNICATOR_PLUGIN_PATH": str(folder)}
        job = [
            own | plugin | {"COMMUNICATOR_RECORDER_FILE": str(file)}
            for own, file in zip(jobs.tcp(), files, strict=True)
        ]
        return jobs.results(job, function, *arguments), [calls_in(file) for file in files]

    return run
