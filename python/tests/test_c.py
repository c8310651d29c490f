"""The C library, from C."""

import shutil
import subprocess

import jobs

from fedcomm._library import NATIVE


def compiled(source, folder, library=NATIVE):
    program = folder / "program"
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread", f"-I{NATIVE}", f"-L{library}"]
    subprocess.run(["cc", jobs.ROOT / source, *flags, "-lfedcomm", f"-Wl,-rpath,{library}", "-o", program], check=True)
    return program


def test_the_example_runs_in_a_federation(tmp_path):
    done = jobs.command("run", "-n", 3, compiled("examples/c/mean.c", tmp_path), PATH="")
    assert done.stdout == "the mean of 3 numbers is 20\n"


def test_every_call_works_and_bad_arguments_give_codes(tmp_path):
    done = jobs.command("run", "-n", 2, compiled("python/tests/every_call.c", tmp_path), COMMUNICATOR="tcp")
    assert done.stdout == "done\n"


def test_a_library_without_the_command_says_where_to_put_it(tmp_path):
    shutil.copy(NATIVE / "libfedcomm.so", tmp_path)
    program = compiled("examples/c/mean.c", tmp_path, library=tmp_path)
    assert f"put it beside {tmp_path}" in jobs.command("run", "-n", 1, program, check=False, PATH="").stderr
    assert "is 10" in jobs.command("run", "-n", 1, program, PATH=str(NATIVE)).stdout
