"""The manifests, applied to a real kube-apiserver on loopback. It has no nodes, so no pod runs."""

import json
import secrets
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from support.harness.server import wait_for
from support.programs import output_of, program
from support.public_models import ROOT

HOST = "127.0.0.1"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def running(folder, name, **flags):
    command = [program(name), *(f"--{x.replace('_', '-')}={y}" for x, y in flags.items())]
    with (
        (folder / f"{name}.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """It acts in a namespace that enforces the restricted Pod Security level."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(16)
    port, *others = free_ports(3)
    clients, peers = (f"http://{HOST}:{each}" for each in others)
    output_of(program("openssl"), "genrsa", "-out", key := folder / "accounts.key", 2048)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "kubeconfig").touch()
    command = [program("kubectl"), f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}"]
    command += [f"--server=https://{HOST}:{port}", f"--token={token}", "--namespace=models"]
    command += [f"--certificate-authority={folder}/apiserver.crt"]

    def kubectl(*arguments, given=None, check=True):
        text = given and json.dumps(given)
        done = subprocess.run([*command, *arguments], input=text, capture_output=True, text=True)
        # Pod Security only warns of a Deployment whose pods it will refuse.
        assert not check or (done.returncode, done.stderr) == (0, ""), done.stderr
        return done

    etcd = running(
        folder,
        "etcd",
        data_dir=folder / "etcd",
        listen_client_urls=clients,
        advertise_client_urls=clients,
        listen_peer_urls=peers,
        initial_advertise_peer_urls=peers,
        initial_cluster=f"default={peers}",
    )
    api_server = running(
        folder,
        "kube-apiserver",
        etcd_servers=clients,
        bind_address=HOST,
        advertise_address=HOST,
        # It would refuse to publish a loopback address.
        endpoint_reconciler_type="none",
        secure_port=port,
        cert_dir=folder,
        token_auth_file=folder / "tokens.csv",
        authorization_mode="RBAC",
        service_account_key_file=key,
        service_account_signing_key_file=key,
        service_account_issuer=f"https://{HOST}:{port}",
        service_cluster_ip_range="10.96.0.0/24",
    )
    with etcd, api_server as process:

        def is_ready():
            assert process.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
            return kubectl("get", "--raw=/readyz", check=False).returncode == 0

        wait_for(is_ready, "the API server")
        kubectl("create", "namespace", "models")
        levels = (f"pod-security.kubernetes.io/{x}=restricted" for x in ("enforce", "warn"))
        kubectl("label", "namespace", "models", *levels)
        # No controller is there to make it.
        kubectl("create", "serviceaccount", "default")
        yield kubectl


def create_pod(kubectl, name, spec, check=True):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    return kubectl("create", "--filename=-", given=pod, check=check)


def test_the_manifests_apply_and_their_pod_is_admitted(kubectl):
    applied = kubectl("apply", f"--kustomize={ROOT}/deploy/kubernetes").stdout
    assert applied.count("created") == 4
    deployment = json.loads(kubectl("get", "deployment", "bittrue", "--output=json").stdout)
    spec = deployment["spec"]["template"]["spec"]
    create_pod(kubectl, "shipped", spec)
    del spec["containers"][0]["securityContext"]["capabilities"]
    assert "violates PodSecurity" in create_pod(kubectl, "lax", spec, check=False).stderr


def test_the_kserve_runtimes_pod_is_admitted(kubectl):
    runtime = yaml.safe_load((ROOT / "deploy/kserve/serving-runtime.yaml").read_text())["spec"]
    create_pod(kubectl, "kserve", {key: runtime[key] for key in ("containers", "volumes")})
