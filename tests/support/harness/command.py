"""The `bittrue` command, run in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from types import SimpleNamespace

import pytest
from typer.main import get_command

from bittrue_service import cli
from support.models.graphs import GraphBuilder

CHAIN_NAMES = ("net/dense/MatMul;net/dense/BiasAdd", "net/twice", "StatefulPartitionedCall:0")
# For the input [1, 2].
CHAIN_VALUES = ([[11, -1]], [[22, -2]], [[20]])


def chain_model(names=CHAIN_NAMES):
    """`(3a + 4b, a - b)`, doubled, then summed. Nodes 0, 1 and 2 give tensors 2, 3 and 5."""
    g = GraphBuilder()
    x = g.input("in:0", (1, 2))
    dense = g.node("FullyConnected", [x, g.constant([[3, 4], [1, -1]])], names[0], (1, 2))
    twice = g.node("Add", [dense, dense], names[1], (1, 2))
    return g.model(g.node("FullyConnected", [twice, g.constant([[1, 1]])], names[2], (1, 1)))


@cache
def _command():
    """typer's own runner would build it anew for every call."""
    return get_command(cli.app)


def invoke(*arguments, code=0):
    with (
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit) as ended,
    ):
        _command().main(list(map(str, arguments)), "bittrue")
    result = SimpleNamespace(stdout=out.getvalue(), stderr=errors.getvalue())
    assert ended.value.code == code, result
    return result


def report(*arguments, code=0):
    return json.loads(invoke(*arguments, "--json", code=code).stdout)


def refusal(*arguments, code=2):
    """The message, of which nothing goes to stdout."""
    result = invoke(*arguments, "--json", code=code)
    assert result.stdout == "" and "Traceback" not in result.stderr
    return result.stderr
