"""A request that is like an earlier one skips its checks, and must inherit nothing else."""

import json

import pytest

from support.harness.server import assert_refused
from support.models.graphs import weighing_request

WEIGH = "/v2/models/weigh/infer"


def ask(client, row, fields=""):
    reply = client.post(WEIGH, content=json.dumps(weighing_request(row))[:-1] + fields + "}").json()
    return reply.get("id"), reply["outputs"][0]["data"]


def test_each_has_its_own_data_and_id_and_they_share_one_check(client):
    remembered = client.service.repository.entry("weigh", None).served.checked_requests
    remembered._values.clear()
    for n, name in enumerate(["a", "b", "", "{,}: ]"]):
        assert ask(client, [n, 1], f', "id": "{name}"') == (name, [3 * n + 4])
    assert len(remembered) == 1
    wrong = weighing_request([300, 1], id="c")
    assert_refused(client.post(WEIGH, json=wrong), 400, "300 at index 0")
    assert_refused(client.post(WEIGH, json=weighing_request([1, 1], id="x" * 1025)), 400, "1024")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (',"id":N', "N"),
        (',"id":"\\"N"', '"N'),
        (',"id":"éN"', "éN"),
        (',"parameters":{"id":"N"}', None),
        (',"parameters":{"id":"N"},"id":"1"', "1"),
        (',"parameters":{"id":"N"},"\\u0069d":"1"', "1"),
        (',"parameters":{"a\\"data":[N]}', None),
    ],
)
def test_unusual_ids(client, fields, expected):
    for n in "1212":
        assert ask(client, [1, 2], fields.replace("N", n)) == (
            expected and expected.replace("N", n),
            [11],
        )


def test_a_raw_request_is_not_mistaken_for_json(client):
    raw = {"Inference-Header-Content-Length": "0"}
    assert client.post(WEIGH, content=b"\1\2", headers=raw).content.endswith(bytes([11]))
    assert client.post(WEIGH, content=b"\2\2", headers=raw).content.endswith(bytes([14]))
    assert_refused(client.post(WEIGH, content=b"\1\2\3", headers=raw), 400)
    assert_refused(client.post(WEIGH, content=b"2"), 400, "object")


def test_what_is_remembered_is_bounded_and_holds_no_data(client):
    for n in range(100):
        assert ask(client, [1, 2], f',"parameters":{{"n":{n}}}') == (None, [11])
    remembered = client.service.repository.entry("weigh", None).served.checked_requests
    assert 0 < len(remembered) <= 64
    assert all(each.inputs["x"].tensor.data is None for each in remembered._values.values())
