# mypy: ignore-errors
"""Serves MODELS, a JSON object of names and paths, with KServe. It reads its own flags."""

import json
import logging
import os

import grpc
import kserve
import uvicorn
from engine import predict

# Also in the worker processes, which import this file again.
logging.disable(logging.INFO)


class Model(kserve.Model):
    def __init__(self, name, path):
        super().__init__(name)
        self.path, self.ready = path, True

    async def predict(self, payload, headers=None):
        values = await predict(self.path, payload.inputs[0].as_numpy())
        datatype = values.dtype.name.upper()
        # Over gRPC, an array goes out as raw bytes, which is its fastest form.
        data = values if payload.from_grpc else values.ravel().tolist()
        output = kserve.InferOutput("y", list(values.shape), datatype, data)
        return kserve.InferResponse(payload.id or "", self.name, [output])


def listen_on_loopback():
    """KServe has no setting for it, and would listen on every address."""
    configure = uvicorn.Config.__init__
    uvicorn.Config.__init__ = lambda *given, **named: configure(
        *given, **named | {"host": "127.0.0.1", "access_log": False}
    )
    listen = grpc.aio._server.Server.add_insecure_port
    grpc.aio._server.Server.add_insecure_port = lambda server, address: listen(
        server, f"127.0.0.1:{address.rpartition(':')[2]}"
    )


if __name__ == "__main__":
    listen_on_loopback()
    kserve.ModelServer().start([Model(*each) for each in json.loads(os.environ["MODELS"]).items()])
