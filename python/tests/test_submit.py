"""Submits jobs from Python to agents in real processes."""

import os
import signal
import subprocess
import sys
import threading
import time

import jobs
import pandas
import pytest

import fedcomm

POLICY = """
submitters = ["north"]
[datasets.cells]
path = "{path}"
allow_exact_sums = true
[programs.copy]
command = ["sh", "-c", "cp $FEDCOMM_PARAMETERS seen.json"]
"""
DATA = jobs.ROOT / "examples" / "data"


@pytest.fixture(scope="module")
def study(federated, tmp_path_factory):
    """The submitter's settings, and the folders of two sites whose agents are online."""
    own, *others = federated()
    folders, agents = [tmp_path_factory.mktemp("site") for _ in others], []
    try:
        for site, (settings, folder) in enumerate(zip(others, folders, strict=True), 1):
            (folder / "policy.toml").write_text(POLICY.format(path=DATA / f"site-{site}.csv"))
            agents.append(
                subprocess.Popen([jobs.FEDCOMM, "agent", "--policy", folder / "policy.toml"], env=os.environ | settings)
            )
        deadline = time.monotonic() + jobs.LIMIT
        while not all(site["online"] for site in fedcomm.offers(settings=own).values()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        yield own, folders
    finally:
        for agent in agents:
            agent.terminate()
            agent.wait()


def test_a_search_and_a_training_from_a_data_frame(study, tmp_path):
    settings, folders = study
    assert "diagnosis" in fedcomm.offers(settings=settings)["south"]["datasets"]["cells"]["columns"]
    rows = pandas.read_csv(DATA / "site-0.csv").assign(**{"own, id": range(190)})
    shared = {"dataset": "cells", "settings": settings, "data": rows, "label": "diagnosis", "ignore": ["own, id"]}

    found = fedcomm.submit("cv", rounds=2, folds=2, grid={"max_depth": [1, 2]}, record=tmp_path / "record", **shared)
    assert len(found["candidates"]) == 2

    model = fedcomm.submit("train", rounds=2, lambda_=2, model=tmp_path / "model.json", **shared)
    by_hand = ["--label", "diagnosis", "--rounds", 2, "--lambda", 2, "--model", tmp_path / "hand.json"]
    jobs.command("run", "-n", 3, "train", "--data", DATA / "site-{rank}.csv", *by_hand)
    (copy,) = folders[0].glob("results/*/model.json")
    assert model.read_bytes() == copy.read_bytes() == (tmp_path / "hand.json").read_bytes()


def test_a_refusal_and_a_mistake_are_exceptions(study, tmp_path):
    shared = {"dataset": "cells", "settings": study[0], "label": "diagnosis", "model": tmp_path / "model.json"}
    with pytest.raises(fedcomm.RefusedError, match=r"^south refuses \(rule min_parties\)"):
        fedcomm.submit("train", **shared)
    with pytest.raises(fedcomm.InvalidError, match="did you mean --rounds"):
        fedcomm.submit("train", n_estimators=3, **shared)


def test_a_program_runs_here_and_at_the_sites(study, capsys):
    settings, folders = study
    own = [sys.executable, "-c", "import os; print(open(os.environ['FEDCOMM_PARAMETERS']).read())"]
    fedcomm.submit_program("copy", {"rounds": 3}, command=own, settings=settings)
    assert capsys.readouterr().out == '{"rounds": 3}\n'
    assert (folders[1] / "seen.json").read_text() == '{"rounds":3}'


def test_ctrl_c_ends_the_job_at_the_sites(study, tmp_path):
    settings, folders = study
    log = folders[0] / "results" / "agent.log"
    before = log.read_text().count('"event":"started"')

    def interrupt():
        deadline = time.monotonic() + jobs.LIMIT
        while log.read_text().count('"event":"started"') == before and time.monotonic() < deadline:
            time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    threading.Thread(target=interrupt, daemon=True).start()
    flags = {"data": DATA / "site-0.csv", "label": "diagnosis", "rounds": 1_000_000, "model": tmp_path / "model.json"}
    with pytest.raises(KeyboardInterrupt):
        fedcomm.submit("train", dataset="cells", settings=settings, **flags)
    assert log.read_text().count('"event":"ended"') == before + 1
