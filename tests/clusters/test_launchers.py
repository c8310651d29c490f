import json
import sys

import pytest
from launching import TOOLS, run, started, train, until

TORCHRUN = [TOOLS / "peers/bin/torchrun", "--no-python", "--nproc-per-node", 3]
MPICH = {"COMMUNICATOR_PLUGIN_PATH": TOOLS / "mpich/plugins"}
MPIEXEC = TOOLS / "mpich/bin/mpiexec"


@pytest.mark.parametrize("rendezvous", [["--master-port", 29500], ["--standalone"]], ids=["static", "standalone"])
def test_torchrun(rendezvous, expected, tmp_path):
    output = run(*TORCHRUN, *rendezvous, *train(tmp_path / "m.json"), COMMUNICATOR="tcp", COMMUNICATOR_TOKEN="s" * 32)
    assert output.count("started by torchrun") == 3
    assert (tmp_path / "m.json").read_bytes() == expected


@pytest.mark.parametrize("communicator", ["tcp", "mpi"])
def test_mpich(communicator, expected, tmp_path):
    settings = MPICH | {"COMMUNICATOR": communicator, "COMMUNICATOR_ADDRESS": "127.0.0.1:9091"}
    assert run(MPIEXEC, "-n", 3, *train(tmp_path / "m.json"), **settings).count("started by MPICH") == 3
    assert (tmp_path / "m.json").read_bytes() == expected


def test_a_plugin_built_for_another_mpi_does_not_train_alone(tmp_path):
    output = run(
        "mpirun", "--oversubscribe", "-n", 3, *train(tmp_path / "m.json"), status=1, COMMUNICATOR="mpi", **MPICH
    )
    assert "launcher not compatible" in output
    assert not (tmp_path / "m.json").exists()


@pytest.mark.parametrize("op", ["allreduce", "allgatherv"])
def test_mpi_takes_counts_past_two_to_the_31(op):
    size = 2**31 + 4099
    bench = ["fedcomm", "bench", "--json", "--alloc", "--op", op, "--type", "uint8", "--sizes", size]
    output = run("mpirun", "--oversubscribe", "-n", 2, *bench, COMMUNICATOR="mpi", COMMUNICATOR_LOG_LEVEL="warn")
    result = json.loads(output.splitlines()[-1])
    assert (result["bytes"], result["wrong"]) == (size, 0)


def test_mpi_from_python_reports_a_mismatch():
    script = "import fedcomm\nwith fedcomm.connect() as comm: comm.allreduce(bytearray(5 + comm.rank))"
    output = run("mpirun", "--oversubscribe", "-n", 2, sys.executable, "-c", script, status=1, COMMUNICATOR="mpi")
    assert "MismatchError" in output and "of 5 uint8" in output and "of 6 uint8" in output


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """A Slurm of one node, with its commands on PATH."""
    home, usr = tmp_path_factory.mktemp("slurm"), TOOLS / "slurm/usr"
    (plugins,) = usr.glob("lib/*/slurm-wlm")
    (home / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost=localhost
        SlurmUser=root
        AuthType=auth/none
        CredType=cred/none
        ProctrackType=proctrack/linuxproc
        MailProg=/bin/true
        PluginDir={plugins}
        StateSaveLocation={home}
        SlurmdSpoolDir={home}
        SlurmctldPidFile={home}/slurmctld.pid
        SlurmdPidFile={home}/slurmd.pid
        SlurmdParameters=config_overrides
        SchedulerParameters=batch_sched_delay=0
        NodeName=localhost CPUs=4
        PartitionName=all Nodes=localhost Default=YES
    """)
    # With 127.0.0.1 as the only address, glibc resolves no name for a program that asks as Slurm does.
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("LD_LIBRARY_PATH", f"{plugins}:{plugins.parent}")
        patch.setenv("PATH", str(usr / "bin"), prepend=":")
        with (
            started(usr / "sbin/slurmctld-wlm", "-D"),
            started(usr / "sbin/slurmd-wlm", "-D", "-d", usr / "sbin/slurmstepd-wlm"),
        ):
            until(lambda: "idle" in run("sh", "-c", "sinfo || true"))
            yield
    run("ip", "address", "delete", "127.0.0.2/8", "dev", "lo")


def test_the_slurm_example(slurm, expected, tmp_path):
    run("sbatch", "--wait", "--output", tmp_path / "log", "examples/slurm/train.sbatch", tmp_path / "m.json")
    assert (tmp_path / "log").read_text().count("started by Slurm") == 3
    assert (tmp_path / "m.json").read_bytes() == expected


def test_tasks_under_srun_do_not_train_alone(slurm, tmp_path):
    output = run("srun", "-n", 3, *train(tmp_path / "m.json"), status=1)
    assert output.count("SLURM_PROCID (from Slurm) is set, but COMMUNICATOR is not") == 3


def test_a_batch_script_is_one_process(slurm, tmp_path):
    script = " ".join(map(str, train(tmp_path / "m.json")))
    run("sbatch", "--wait", "-n", 3, "--output", tmp_path / "log", "--wrap", script)
    assert "trains alone" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("inner", [TORCHRUN, ["fedcomm", "run", "-n", 3]], ids=["torchrun", "fedcomm run"])
def test_a_launcher_inside_srun_wins(inner, slurm, expected, tmp_path):
    output = run("srun", "-n", 1, *inner, *train(tmp_path / "m.json"), COMMUNICATOR="tcp")
    assert "started by Slurm" not in output
    assert (tmp_path / "m.json").read_bytes() == expected
