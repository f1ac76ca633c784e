import shutil

import pytest

from bittrue_service.repository.layout import DEMO
from support.harness.command import chain_model
from support.harness.server import Server
from support.models.graphs import echo_model, pair_model, weighing_model, write_repository


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    files = {
        "chain.tflite": chain_model(),
        "weigh/1/model.tflite": weighing_model((1, 1)),
        "weigh/2/model.tflite": weighing_model((3, 4)),
        "pair/model.tflite": pair_model(),
        "pair/labels.txt": "north\neast\n\nwest: far\n",
        "pair/config.toml": "max_batch_size = 4\n",
        "broken.tflite": weighing_model()[:100],
        "50% é?#.tflite": weighing_model(),
        **{f"echo_{x}.tflite": echo_model(x) for x in ("bool", "int16", "uint64", "float32")},
    }
    root = write_repository(tmp_path_factory.mktemp("models"), files)
    shutil.copytree(DEMO / "digits", root / "digits")
    return root


@pytest.fixture(scope="session")
def server(models):
    """Its key is `secret`."""
    with Server(models, "--api-key", "secret", "--model-control", "--threads", 2) as server:
        yield server.until_ready()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
