"""The compose file and the Kubernetes manifests, through the real tools. Nothing is deployed."""

import json
import os
import re

import kubernetes_validate
import pytest
import yaml
from typer.testing import CliRunner

from bittrue_service import cli
from bittrue_service.repository.layout import DEMO
from bittrue_service.settings import Settings
from support.harness.server import serving
from support.programs import output_of, program
from support.public_models import ROOT

KUBERNETES_VERSION = "1.34"


def compose(**variables):
    command = program("docker-compose"), "config", "--format", "json"
    environment = {"PATH": os.environ["PATH"], **variables}
    return json.loads(output_of(*command, cwd=ROOT, env=environment))["services"]


def settings_of(container, monkeypatch):
    """What the container's arguments and variables mean to `bittrue`."""
    seen = []
    monkeypatch.setattr("bittrue_service.server.main.serve", seen.append)
    variables = {each["name"]: each.get("value", "") for each in container.get("env", [])}
    assert all(name.removeprefix("BITTRUE_").lower() in Settings.model_fields for name in variables)
    assert CliRunner().invoke(cli.app, container["args"], env=variables).exit_code == 0
    return seen[0]


def assert_probes_answer(container, client):
    for probe in ("livenessProbe", "readinessProbe"):
        assert client.get(container[probe]["httpGet"]["path"]).status_code == 200


def image_cache():
    (path,) = re.findall(r"BITTRUE_CACHE_DIR=(\S+)", (ROOT / "deploy/Dockerfile").read_text())
    return path


def assert_cache_is_writable(pod):
    (container,), (volume,) = pod["containers"], pod["volumes"]
    assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": image_cache()}]


@pytest.fixture(scope="module")
def client():
    with serving() as client:
        yield client


def test_compose_serves_the_demo_or_a_folder_on_loopback(tmp_path):
    services = compose()
    assert services["bittrue"]["deploy"]["replicas"] == 2
    assert DEMO.samefile(services["bittrue"]["volumes"][0]["source"])
    assert services["bittrue"]["volumes"][1]["target"] == image_cache()
    assert services["nginx"]["ports"][0]["host_ip"] == "127.0.0.1"
    assert all(service["read_only"] for service in services.values())
    replicas = compose(MODELS=str(tmp_path), REPLICAS="4")["bittrue"]
    assert (replicas["volumes"][0]["source"], replicas["deploy"]["replicas"]) == (str(tmp_path), 4)


def test_kubernetes_manifests(client, monkeypatch):
    built = output_of(program("kubectl"), "kustomize", ROOT / "deploy/kubernetes")
    resources = {each["kind"]: each for each in yaml.safe_load_all(built)}
    assert len(resources) == 4
    for resource in resources.values():
        kubernetes_validate.validate(resource, KUBERNETES_VERSION, strict=True)
    pod = resources["Deployment"]["spec"]["template"]
    assert resources["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert (
        resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
        == pod["metadata"]["labels"]
    )
    assert_cache_is_writable(pod["spec"])
    (container,) = pod["spec"]["containers"]
    settings = settings_of(container, monkeypatch)
    assert container["ports"][0]["containerPort"] == settings.port and settings.strict_readiness
    assert pod["spec"]["terminationGracePeriodSeconds"] > settings.drain_delay + settings.deadline
    assert_probes_answer(container, client)


def test_the_kserve_runtimes_container(client, monkeypatch):
    runtime = yaml.safe_load((ROOT / "deploy/kserve/serving-runtime.yaml").read_text())
    (container,) = runtime["spec"]["containers"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": runtime["metadata"]}
    pod["spec"] = {"containers": [container], "volumes": runtime["spec"]["volumes"]}
    assert_cache_is_writable(pod["spec"])
    kubernetes_validate.validate(pod, KUBERNETES_VERSION, strict=True)
    # KServe leaves service links on, and a Service named bittrue sets this.
    monkeypatch.setenv("BITTRUE_PORT", "tcp://service:80")
    settings = settings_of(container, monkeypatch)
    assert container["ports"][0]["containerPort"] == settings.port and settings.strict_readiness
    assert_probes_answer(container, client)
