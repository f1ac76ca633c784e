"""A new profile is compiled once, and on no worker."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bittrue.runtime.executor import Executor
from support.harness.server import assert_refused, serving, wait_for
from support.models.graphs import weighing_model, weighing_request, write_repository


@pytest.fixture
def held(tmp_path, monkeypatch):
    """A server of two workers, whose compilations wait for `release`."""
    files = {"a.tflite": weighing_model(), "b.tflite": weighing_model()}
    with serving(write_repository(tmp_path, files), deadline=3) as client:
        client.release, client.compilers, construct = threading.Event(), [], Executor.__init__

        def slowly(*arguments):
            client.compilers.append(threading.current_thread().name)
            client.release.wait(60)
            construct(*arguments)

        monkeypatch.setattr(Executor, "__init__", slowly)
        yield client
        client.release.set()


def ask(client, route, profile):
    body = weighing_request([1, 2], parameters={"profile": profile})
    return client.post(f"/v2/models/{route}", json=body)


def test_other_requests_are_served_meanwhile(held):
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(ask, held, "a/infer", "xnnpack") for _ in range(4)]
        wait_for(lambda: held.compilers, "the compilation")
        # An operator always needs a worker.
        example = held.get("/v2/ops/Add").json()["example"]
        assert held.post("/v2/ops/Add/infer", json=example).status_code == 200
        assert ask(held, "b/infer", "litert").status_code == 200
        assert not any(each.done() for each in waiting)
        held.release.set()
        assert [each.result().json()["outputs"][0]["data"] for each in waiting] == [[11]] * 4
    assert [name.partition("_")[0] for name in held.compilers] == ["bittrue-variants"]


@pytest.mark.slow
def test_the_deadline_ends_the_wait_and_the_code_is_kept(held):
    assert_refused(ask(held, "a/trace", "xnnpack"), 503, "being compiled")
    held.release.set()
    assert ask(held, "a/trace", "xnnpack").status_code == 200
    assert len(held.compilers) == 1
