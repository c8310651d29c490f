"""The two ways to install, each into an empty environment outside the checkout."""

import shutil
import subprocess
import sys

import jobs
import pytest

PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    run(sys.executable, *PIP, "wheel", "--no-deps", "--wheel-dir", folder, jobs.ROOT)
    (built,) = folder.glob("fedcomm-*-py3-none-*.whl")
    return built


def git(_):
    return f"git+file://{jobs.ROOT}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [wheel, pytest.param(git, marks=pytest.mark.slow)])
def test_an_install_has_all_that_a_job_needs(source, tmp_path):
    scripts = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    run(sys.executable, *PIP, "--python", scripts / "python", "install", "--no-compile", source(tmp_path))
    shutil.copy(jobs.ROOT / "examples/python/mean.py", tmp_path)
    job = ["run", "-n", "3", scripts / "python", "mean.py", jobs.ROOT / "examples/data/site-{rank}.csv"]
    assert run(scripts / "fedcomm", *job, cwd=tmp_path, env={"PATH": ""}).startswith("means of 569 rows")
