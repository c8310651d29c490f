"""`fedcomm bridge xgboost`, with scripts that know nothing of fedcomm, and what only the federated route has."""

import socket
import subprocess
import sys

import data
import jobs
import pytest
import test_xgboost

# XGBoost would import scikit-learn and pandas, which takes seconds.
SCRIPT = """
import os, sys
sys.modules["sklearn"] = sys.modules["pandas"] = None
import xgboost, data
rank = int(os.environ["FEDERATED_RANK"])
with xgboost.collective.CommunicatorContext({arguments}):
    train = xgboost.DMatrix(*data.shard(rank))
    {more}
    xgboost.train({params}, train, 10).save_model(f"{folder}/{{rank}}.json")
"""
FEDERATED = "dmlc_communicator='federated'"
CONSENT = "--allow-peer-visible"
RABIT = "dmlc_tracker_uri=os.environ['DMLC_TRACKER_URI'], dmlc_tracker_port=int(os.environ['DMLC_TRACKER_PORT'])"


@pytest.fixture(scope="module")
def model():
    return test_xgboost.reference(3)


def bridge(folder, arguments, *flags, more="", check=True, **settings):
    script = SCRIPT.format(arguments=arguments, more=more, params=test_xgboost.PARAMS, folder=folder)
    command = [
        "run",
        "-n",
        3,
        "bridge",
        "xgboost",
        *flags,
        "--",
        sys.executable,
        "-c",
        script.replace("{rank}", "{rank }"),
    ]
    return jobs.command(*command, check=check, PYTHONPATH=str(jobs.ROOT / "python/tests"), **settings)


def models(folder):
    return [(folder / f"{rank}.json").read_bytes() for rank in range(3)]


@pytest.fixture
def proxy():
    """Yields proxy settings, and then checks that nothing called the proxy."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield {"grpc_proxy": f"http://127.0.0.1:{listener.getsockname()[1]}", "no_proxy": "", "no_grpc_proxy": ""}
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_federated_script_runs_unchanged_and_masked(tmp_path, model, proxy):
    done = bridge(tmp_path, FEDERATED, CONSENT, **proxy)
    assert models(tmp_path) == [model] * 3 and done.stderr.count("securely aggregated") == 1


def test_certificate_variables_from_before_do_not_make_the_script_speak_tls():
    left_over = {"COMMUNICATOR": "local", "FEDERATED_SERVER_CERT_PATH": "server.pem"}
    printed = jobs.command("bridge", "xgboost", "env", **left_over).stdout
    assert "FEDERATED_WORLD_SIZE=1" in printed and "FEDERATED_SERVER_CERT_PATH" not in printed


def test_the_context_ignores_a_proxy_and_old_certificates_and_few_chunks_take_the_slow_path(federated, tmp_path, proxy):
    left_over = {f"FEDERATED_{name}_PATH": __file__ for name in ("SERVER_CERT", "CLIENT_KEY", "CLIENT_CERT")}
    job = federated(COMMUNICATOR_LOG_LEVEL="debug", **proxy, **left_over)
    jobs.results(job, test_xgboost.bridged, "federated", log=tmp_path)
    assert data.slow_share(tmp_path / "0.log") < 0.01


def test_a_script_may_name_its_own_address_and_tls_files(tmp_path, model):
    for side in ("server", "client"):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={side} -addext subjectAltName=IP:127.0.0.0"
        request += f",IP:127.0.0.10,IP:127.0.0.11,IP:127.0.0.12 -keyout {side}.key -out {side}.pem"
        subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)
    port = jobs.free_port()
    arguments = f"""{FEDERATED}, federated_server_address='127.0.0.1%d:{port}' % rank,
        federated_server_cert_path='{tmp_path}/server.pem', federated_client_key_path='{tmp_path}/client.key',
        federated_client_cert_path='{tmp_path}/client.pem'"""
    files = [f"--{flag}={tmp_path}/{name}" for flag, name in TLS_FLAGS.items()]
    bridge(tmp_path, arguments, CONSENT, f"--listen=127.0.0.1{{rank}}:{port}", *files)
    assert models(tmp_path) == [model] * 3


TLS_FLAGS = {"server-key": "server.key", "server-cert": "server.pem", "client-cert": "client.pem"}


def test_a_script_needs_consent_and_a_rabit_script_then_gives_the_same_model(tmp_path, model):
    refused = bridge(tmp_path, FEDERATED, check=False)
    assert refused.returncode == 1 and CONSENT in refused.stderr.splitlines()[-1]
    bridge(tmp_path, RABIT, CONSENT)
    assert models(tmp_path) == [model] * 3


def test_a_killed_command_is_named_as_the_first_cause(tmp_path):
    done = bridge(tmp_path, RABIT, more="rank == 1 and os.kill(os.getpid(), 9)", check=False, COMMUNICATOR="tcp")
    assert done.returncode == 1 and not list(tmp_path.glob("*.json"))
    assert "rank 1 failed first" in done.stderr.splitlines()[-1] and "killed" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["bridge"], 2, "name the trainer"),
        (["bridge", "xgboost"], 2, "give the command"),
        (["bridge", "xgboost", "true"], 1, "set COMMUNICATOR to one of"),
        (["run", "-n", 2, "bridge", "xgboost", CONSENT, "true"], 1, "without using the bridge"),
        (["run", "-n", 2, "bridge", "xgboost", CONSENT, "no-such-program"], 1, "not found"),
        (["run", "-n", 2, "bridge", "xgboost", CONSENT, "--listen=:0", "true"], 1, "is not on loopback"),
        (["run", "-n", 2, "bridge", "xgboost", "--xgboost-version=3.{rank}", "true"], 1, "cannot train together"),
    ],
)
def test_mistakes_get_a_message_and_a_status(arguments, status, words):
    done = jobs.command(*arguments, check=False)
    assert done.returncode == status and words in done.stderr, done.stderr


def test_a_command_that_never_calls_is_warned_of_and_then_ended():
    done = jobs.command(
        "run", "-n", 2, "bridge", "xgboost", CONSENT, "communicator_timeout=1", "--", "sleep", 100, check=False
    )
    assert done.returncode == 1 and "has not called the bridge yet" in done.stderr
    assert "did not call its bridge within 1s" in done.stderr and "--listen" in done.stderr
