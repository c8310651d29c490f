"""No cluster runs here. The manifests meet Kubernetes' schema, and their containers' commands run as written."""

import contextlib
import http.client
import shutil
import time
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from launching import LIMIT, run, started, train, until


def load(name):
    return list(yaml.safe_load_all(Path("examples/kubernetes", name).read_text()))


@pytest.mark.parametrize("name", ["train.yaml", "hub.yaml"])
def test_the_schema_is_met(name):
    for resource in load(name):
        kubernetes_validate.validate(resource, "1.35", strict=True)
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(resource | {"spec": resource["spec"] | {"typo": 1}}, "1.35", strict=True)


def command(container, volume):
    """Return a container's command, with a folder in place of its first volume."""
    mount = container["volumeMounts"][0]["mountPath"]
    return container["command"] + [word.replace(f"={mount}/", f"={volume}/") for word in container["args"]]


def test_the_job_trains(expected, tmp_path):
    service, job = load("train.yaml")
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["subdomain"] == service["metadata"]["name"]
    assert service["spec"]["selector"] == {"job-name": job["metadata"]["name"]}
    assert job["spec"]["parallelism"] == job["spec"]["completions"]
    variables = {entry["name"]: entry.get("value", "0123456789abcdef" * 4) for entry in container["env"]}
    shutil.copytree("examples/data", tmp_path / "data")
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost\n")
    with contextlib.ExitStack() as stack:
        for source, target in (hosts, "/etc/hosts"), ("/dev/null", "/etc/resolv.conf"):
            run("mount", "--bind", source, target)  # in this run's own mount namespace
            stack.callback(run, "umount", target)
        pods = [
            stack.enter_context(started(*command(container, tmp_path / "data"), JOB_COMPLETION_INDEX=i, **variables))
            for i in range(job["spec"]["completions"])
        ]
        time.sleep(2)  # a pod's name comes only some time after the pod
        hosts.write_text(f"127.0.0.1 localhost\n127.0.0.2 {job['metadata']['name']}-0.{pod['subdomain']}\n")
        assert [process.wait(LIMIT) for process in pods] == [0, 0, 0]
    assert (tmp_path / "data/model.json").read_bytes() == expected


def test_the_hub_serves(expected, tmp_path):
    service, deployment = load("hub.yaml")
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    address = f"127.0.0.1:{ports[service['spec']['ports'][0]['targetPort']]}"
    parties, roster = ["north", "south", "west"], tmp_path / "roster.json"
    for name in ["hub", *parties]:
        run("fedcomm", "keygen", name, "--dir", tmp_path)
    keys = [tmp_path / f"{name}.pub" for name in parties]
    run("fedcomm", "roster", "--address", address, "--hub", tmp_path / "hub.pub", "--out", roster, *keys)
    (tmp_path / "hub.key").chmod(pod["volumes"][0]["secret"]["defaultMode"])

    def ready():
        probe = container["readinessProbe"]["httpGet"]
        with contextlib.suppress(ConnectionError):
            connection = http.client.HTTPConnection("127.0.0.2", ports[probe["port"]])
            connection.request("GET", probe["path"])
            return connection.getresponse().status == 200

    with contextlib.ExitStack() as stack:
        stack.enter_context(started(*command(container, tmp_path)))
        until(ready)
        # Each party is a Job of its own, whose index says nothing about the roster.
        shared = {"COMMUNICATOR": "federated", "COMMUNICATOR_ROSTER": roster, "JOB_COMPLETION_INDEX": 0}
        ranks = [
            stack.enter_context(
                started(*train(tmp_path / "m.json"), COMMUNICATOR_KEY=key.with_suffix(".key"), **shared)
            )
            for key in keys
        ]
        assert [process.wait(LIMIT) for process in ranks] == [0, 0, 0]
    assert (tmp_path / "m.json").read_bytes() == expected
