"""The API key, request ids, metrics and statistics."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bittrue.runtime.executor import Executor
from support.harness.server import assert_refused, serving
from support.models.graphs import weighing_model, weighing_request, write_repository

INFER = "/v2/models/m/infer"


@pytest.fixture
def models(tmp_path):
    return write_repository(tmp_path, {"m.tflite": weighing_model()})


def test_the_key_guards_everything_but_health(models):
    with serving(models, api_key="secret\n") as client:
        right = {"Authorization": "bearer secret"}
        paths = client.get("/openapi.json", headers=right).json()["paths"]
        for path, operations in {**paths, "/openapi.json": ["get"], "/unknown": ["get"]}.items():
            for method in operations:
                response = client.request(method, path.format(name="m", version="1", op="Add"))
                assert response.status_code == (200 if path.startswith("/v2/health/") else 401)
        for wrong in (b"Bearer secre", b"Basic secret", b"secret", b"Bearer \xff"):
            response = client.get("/v2", headers={"Authorization": wrong})
            assert_refused(response, 401, "API key")
            assert response.headers["www-authenticate"] == "Bearer"
        assert client.post(INFER, json=weighing_request([1, 2]), headers=right).status_code == 200


def test_request_ids(client):
    def id_for(sent):
        return client.get("/nowhere", headers={"X-Request-Id": sent}).headers["x-request-id"]

    assert id_for("abc-123") == "abc-123"
    made_up = {id_for(sent) for sent in ("", '"><script>', "x" * 200)}
    assert len(made_up) == 3 and all(len(each) == 24 and each.isalnum() for each in made_up)


def test_a_fault_of_ours_is_logged_and_answered_in_json(models, monkeypatch, caplog):
    with serving(models) as client:
        monkeypatch.setattr(Executor, "run", lambda *_, **__: 1 / 0)
        response = client.post(INFER, json=weighing_request([1, 2]))
    assert_refused(response, 500, response.headers["x-request-id"])
    assert "ZeroDivisionError" in caplog.text


def test_metrics_and_statistics(models):
    with serving(models) as client:
        for rows in ([[1, 2]], [[1, 2]] * 3, [[1, 300]]):
            client.post(INFER, json=weighing_request(*rows))
        client.post("/v2/ops/a_d_d/infer", json=client.get("/v2/ops/ADD").json()["example"])
        for path in ("/v2/models/made-up/infer", "/v2/ops/made-up/infer", "/made-up"):
            client.post(path)
        text = client.get("/metrics").text
        (statistics,) = client.get("/v2/models/stats").json()["model_stats"]
    samples = {
        (sample.name, *sorted(filter(None, sample.labels.values()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert "made-up" not in text
    assert samples["bittrue_requests_total", "200", "infer", "m"] == 2
    assert samples["bittrue_requests_total", "400", "infer", "m"] == 1
    assert samples["bittrue_requests_total", "404", "infer"] == 1
    assert samples["bittrue_requests_total", "200", "Add", "infer_operator"] == 1
    assert samples["bittrue_request_seconds_count", "infer", "m"] == 3
    assert samples["bittrue_batch_size_sum", "m"] == 4
    assert samples["bittrue_model_ready", "1", "m"] == 1
    phases = statistics["inference_stats"]
    assert (statistics["inference_count"], statistics["execution_count"]) == (4, 2)
    assert (phases["success"]["count"], phases["fail"]["count"]) == (2, 1)
    assert 0 < phases["compute_infer"]["ns"] < phases["success"]["ns"]
    assert [each["batch_size"] for each in statistics["batch_stats"]] == [1, 3]


def test_a_fault_in_any_other_route_is_answered_in_json_too(client, monkeypatch):
    monkeypatch.setattr(Executor, "cost", lambda *_: 1 / 0)
    response = client.get("/v2/models/weigh/config")
    assert_refused(response, 500, response.headers["x-request-id"])
