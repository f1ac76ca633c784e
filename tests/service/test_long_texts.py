"""Long lists are read and spelled in slices, as millions of objects would stay in the heap."""

import re
import tracemalloc

import numpy as np
import pytest

from bittrue import InvalidInput
from bittrue_service.tensor_files import json_lists
from bittrue_service.vector_files import c_header


def test_a_c_array_takes_little_more_memory_than_its_text():
    header, values = c_header._Header("p"), np.arange(100_003, dtype=np.int32)
    tracemalloc.start()
    try:
        header._values("x", values)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    (text,) = header.definitions
    assert re.findall(r"\d+", text.partition("{")[2]) == list(map(str, range(len(values))))
    assert peak < 6 * len(text)


def test_json_lists_across_slices(monkeypatch):
    monkeypatch.setattr(json_lists, "_SLICE", 4)
    rows = np.arange(18).reshape(2, 9).tolist()
    for last, dtype in ((17, "int64"), (2**63, "uint64"), (0.5, "float64")):
        rows[1][-1] = last
        values = json_lists.json_array(rows, "x")
        assert (values.tolist(), values.dtype) == (rows, dtype)
    with pytest.raises(InvalidInput, match="unequal lengths"):
        json_lists.json_array([*rows, [1]], "x")
