"""Runs .tflite files on MindSpore Lite, with one CPU thread."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mindspore_lite as lite  # type: ignore[import-not-found]
from jobs import serve


def run(job: Path, feeds: dict[str, Any]) -> Any:
    is_signed = all(values.dtype.kind == "i" for values in feeds.values())
    converter = lite.Converter()
    converter.save_type = lite.ModelType.MINDIR_LITE
    converter.input_data_type = lite.DataType.INT8 if is_signed else lite.DataType.UINT8
    converter.output_data_type = converter.input_data_type
    converter.convert(lite.FmkType.TFLITE, f"{job}.tflite", str(job))
    context = lite.Context()
    context.target = ["cpu"]
    context.cpu.thread_num = 1
    model = lite.Model()
    model.build_from_file(f"{job}.ms", lite.ModelType.MINDIR_LITE, context)
    inputs = model.get_inputs()
    for tensor in inputs:
        tensor.set_data_from_numpy(feeds[tensor.name])
    return model.predict(inputs)[0].get_data_to_numpy().copy()


if __name__ == "__main__":
    serve(run)
