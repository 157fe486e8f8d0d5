# SPDX-License-Identifier: MIT
"""A project's own tests, on vnpu: `vnpu vm -- pytest`. The fixtures come with the wheel."""

from collections.abc import Callable

import numpy as np
import pytest
import vnpu
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

MODEL = "square.onnx"
INPUTS = {"x": np.array([[1, 2], [3, 4]], np.float32)}
SQUARE = [[7, 10], [15, 22]]

Counters = Callable[[], dict[str, int]]
Inject = Callable[..., None]


def test_the_model_runs_on_the_device(vnpu_counters: Counters) -> None:
    assert vnpu.session(MODEL).run(None, INPUTS)[0].tolist() == SQUARE
    assert vnpu_counters()["jobs_completed"] > 0


def test_a_hang_is_reported(vnpu_inject: Inject, vnpu_counters: Counters) -> None:
    session = vnpu.session(MODEL)
    session.run(None, INPUTS)
    vnpu_inject("hang", timeout_ms=200)
    with pytest.raises(Fail, match="timed out"):
        session.run(None, INPUTS)
    assert vnpu_counters()["hangs"] == 1
