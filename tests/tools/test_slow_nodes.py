"""`inspect` and the load log name the nodes that run on reference kernels."""

import logging

from bittrue_service.diagnosis.slow_nodes import on_reference_kernels
from support.harness.command import invoke
from support.harness.server import serving
from support.models.graphs import GraphBuilder, weighing_model, write_repository


def mixed_model():
    """numpy's library computes a sine, which has no vector form."""
    g, real = GraphBuilder(), {"dtype": "float32"}
    x = g.input("x", (1, 4), **real)
    for number, op in enumerate(["Sin", "Neg", "Sin"]):
        x = g.node(op, [x], f"y{number}", (1, 4), **real)
    return g.model(x)


def test_inspect_and_the_log_name_them(tmp_path, caplog):
    files = {"mixed.tflite": mixed_model(), "fast.tflite": weighing_model()}
    root = write_repository(tmp_path, files)
    assert "slower: Sin at nodes 0, 2\n" in invoke("inspect", root / "mixed.tflite").stdout
    assert "reference" not in invoke("inspect", root / "fast.tflite").stdout
    with caplog.at_level(logging.INFO, "bittrue"), serving(root):
        lines = [x.fields for x in caplog.records if x.message == "model loaded"]
    named = {fields["model"]: fields.get("on_reference_kernels") for fields in lines}
    assert named == {"mixed": "Sin at nodes 0, 2", "fast": None}


def test_a_long_list_is_cut_short():
    nodes = [(0, "Cos", "reference"), *((n, "Sin", "reference") for n in range(1, 2000))]
    expected = "Cos at node 0; Sin at nodes 1, 2, 3, 4, 5, 6, 7, 8 and 1,991 more"
    assert on_reference_kernels([*nodes, (2000, "Add", "folded")]) == expected
