import numpy as np
import pytest

from bittrue import Quantization
from support.harness.browser import chromium, watched_page
from support.harness.firmware import network
from support.harness.page import DEMO, MARKUP, MARKUP_MODEL
from support.harness.server import Server
from support.models.graphs import (
    GraphBuilder,
    echo_model,
    pair_model,
    weighing_model,
    write_repository,
)
from support.programs import program


def mirror_model(shape, dtype="int8", quantization=None):
    """Gives its input back as one row."""
    g, options = GraphBuilder(), {"dtype": dtype, "quantization": quantization}
    x, row = g.input("x", shape, **options), (1, int(np.prod(shape)))
    return g.model(g.node("Reshape", [x, g.indexes(row)], "y", row, **options))


def quantizing_model():
    """Takes a picture of floats, whose range of 0 to 255 shows only in its first node."""
    g, shape = GraphBuilder(), (1, 2, 2, 3)
    x = g.input("x", shape, dtype="float32", quantization=None)
    return g.model(g.node("Quantize", [x], "y", shape, quantization=Quantization(1, -128)))


def markup_model():
    """Divides by four, which profiles round differently."""
    g = GraphBuilder()
    x, weights = g.input(f"in {MARKUP}", (1, 16, 1, 1)), g.constant([[[[1]]]])
    y = g.node("Conv2D", [x, weights], MARKUP, (1, 16, 1, 1), quantization=Quantization(4))
    return g.model(y)


def nested_model():
    """Its tensors have names that no file can have."""
    g = GraphBuilder()
    x = g.input("serving_default_x:0", (1, 4))
    twice = g.node("Add", [x, x], "block/add;block/relu", (1, 4))
    thrice = g.node("Add", [twice, x], "block/add_1", (1, 4))
    return g.model(g.node("Add", [thrice, x], "Call:0", (1, 4)))


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is open, `asyncio.run` fails in this thread."""
    with chromium(program("chromium")) as browser:
        yield browser


@pytest.fixture(scope="session")
def page_server(tmp_path_factory):
    program("chromium")
    files = {
        "digits/model.tflite": (DEMO / "model.tflite").read_bytes(),
        "digits/labels.txt": (DEMO / "labels.txt").read_bytes(),
        "broken.tflite": weighing_model()[:100],
        "weigh/1/model.tflite": weighing_model((1, 1)),
        "weigh/2/model.tflite": weighing_model((3, 4)),
        "pair.tflite": pair_model(),
        "nested.tflite": nested_model(),
        "net/model.tflite": network(),
        "net/config.toml": 'backend = "reference"',
        "grid.tflite": mirror_model((1, 2, 3), "int8", Quantization(0.5, 1)),
        "rgb.tflite": mirror_model((1, 2, 2, 3), "int8", Quantization(1 / 255, -128)),
        "quantizing.tflite": quantizing_model(),
        "planes.tflite": mirror_model((1, 3, 2, 2), "float32"),
        f"{MARKUP_MODEL}/model.tflite": markup_model(),
        f"{MARKUP_MODEL}/labels.txt": f"{MARKUP}\n" * 16,
        **{f"{x}.tflite": echo_model(x) for x in ("int64", "uint64", "float16", "float32")},
    }
    with Server(write_repository(tmp_path_factory.mktemp("page"), files)) as server:
        yield server.until_ready()


@pytest.fixture(scope="module")
def tab(browser, page_server):
    with watched_page(browser, f"{page_server.url}/") as page:
        yield page


@pytest.fixture
def page(tab):
    """Tests share a tab, since opening one costs more than most of them do."""
    tab.refusals.clear()
    yield tab
    tab.unroute_all()
    tab.evaluate("sessionStorage.clear()")
    complaints, tab.complaints[:] = list(tab.complaints), []
    assert not complaints
