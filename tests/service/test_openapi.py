"""The OpenAPI document is true, and nothing that it allows or forbids causes a 500."""

import sys
from pathlib import Path

import jsonschema
import pytest

from support.harness.server import Server
from support.models.graphs import weighing_request
from support.programs import output_of

CONFIG = """
[parameters]
name = "weigh"
version = "2"
op = "Conv2D"

# 501 is the documented answer for a profile that lacks a model's operators.
[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", "501"]
"""


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


def conforms(value, content, document):
    schema = content["content"]["application/json"]["schema"]
    jsonschema.validate(value, {**schema, "components": document["components"]})


def test_an_operators_own_fields_are_described(document):
    schemas = document["components"]["schemas"]
    assert "OperandBody" in str(schemas["OperatorRequest"])
    assert "INT4" in schemas["OperandBody"]["properties"]["datatype"]["examples"]
    assert "integer_parameters" in schemas["OperatorParameters"]["properties"]


def test_real_exchanges_fit_the_document(client, document):
    example = client.get("/v2/ops/Conv2D").json()["example"]
    wrong = {**example, "outputs": [{**example["outputs"][0], "data": [100] * 9}]}
    bodies = {
        "/v2/ops/{op}/infer": example,
        "/v2/ops/{op}/verify": wrong,
        "/v2/models/{name}/infer": weighing_request([1, 2], id="1"),
        "/v2/models/{name}/versions/{version}/infer": weighing_request([1, 2]),
    }
    bodies["/v1/embeddings"] = {"model": "text", "input": ["the cat", "the dog"]}
    bodies["/v2/ops/{op}/vectors"] = {"count": 2, "inputs": [{"datatype": "INT8"}]}
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        device = [{"name": "y", "datatype": "INT8", "data": [10]}]
        bodies[f"{model}/trace"] = weighing_request([1, 2])
        bodies[f"{model}/verify"] = weighing_request([1, 2], outputs=device)
        bodies[f"{model}/compare"] = weighing_request([1, 2], against="xnnpack")
    for path, operations in document["paths"].items():
        ((method, operation),) = operations.items()
        if path in bodies:
            conforms(bodies[path], operation["requestBody"], document)
        url = path.format(name="text" if "/v1/" in path else "weigh", version="2", op="Conv2D")
        response = client.request(method, url, json=bodies.get(path))
        assert response.status_code == (403 if path.endswith("load") else 200), path
        if path != "/metrics":
            described = operation["responses"]["200" if response.is_success else "4XX"]
            conforms(response.json(), described, document)
    with pytest.raises(jsonschema.ValidationError):
        conforms(
            {"inputs": [{}]},
            document["paths"]["/v2/ops/{op}/infer"]["post"]["requestBody"],
            document,
        )


@pytest.mark.slow
def test_schemathesis(repository, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    with Server(repository, "--model-control") as server:
        output_of(
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{server.until_ready().url}/openapi.json"),
            *("--checks", f"{checks},response_schema_conformance"),
            *("--phases", "coverage,fuzzing", "--max-examples", 25, "--seed", 1),
            *("--suppress-health-check", "all", "--exclude-path-regex", "unload"),
            cwd=tmp_path,
        )
        statuses = {line["status"] for line in server.log if "status" in line}
    assert {200, 400} <= statuses and 500 not in statuses
