import pytest

from support.harness.server import serving
from support.models.graphs import echo_model, pair_model, weighing_model, write_repository
from support.models.text import hub_files

ECHOED = ("bool", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64")


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    files = {
        "weigh/1/model.tflite": weighing_model((1, 1)),
        "weigh/2/model.tflite": weighing_model((3, 4)),
        "pair/model.tflite": pair_model(),
        "pair/labels.txt": "north\neast\n\nwest: far\n",
        "pair/config.toml": "max_batch_size = 4\n",
        **hub_files("text/"),
        "broken.tflite": weighing_model()[:100],
        **{f"echo_{dtype}/model.tflite": echo_model(dtype) for dtype in ECHOED},
    }
    return write_repository(tmp_path_factory.mktemp("repository"), files)


@pytest.fixture(scope="session")
def client(repository):
    with serving(repository) as client:
        yield client
