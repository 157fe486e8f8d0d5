# SPDX-License-Identifier: MIT
"""Sessions on the device and on the CPU, for the tests and the benchmark."""

import ctypes
import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

PROVIDER = "VnpuExecutionProvider"
CHECKOUT = Path(__file__).resolve().parents[3]
TARGET = CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target")
PLUGIN = TARGET / "release/libvnpu_onnxruntime.so"
# The same provider, on the chip's model in this process.
MODEL_PLUGIN = TARGET / "release/libvnpu_onnxruntime_model.so"
# What the host leaves for tests in a guest.
PREPARED = TARGET / "onnx"


def register(plugin: Path) -> None:
    """Loads a plug-in. Errors come as exceptions, so ONNX Runtime need not log them too."""
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library("vnpu", str(plugin))


def devices() -> list[ort.OrtEpDevice]:
    """The devices of the loaded plug-in."""
    return [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER]


def one_thread(optimize: bool) -> ort.SessionOptions:
    """Options for a session that starts no threads, and may be kept from rewriting its graph."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def on_cpu(model: bytes | Path, *, optimize: bool = True) -> ort.InferenceSession:
    """A session of the CPU provider."""
    return ort.InferenceSession(model, one_thread(optimize), providers=["CPUExecutionProvider"])


def on_device(
    model: bytes | Path, *, cpu: bool = False, optimize: bool = True, **settings: str
) -> ort.InferenceSession:
    """A session on the device. Unless `cpu` is set, it fails if a node is left to the CPU."""
    options = one_thread(optimize)
    options.add_provider_for_devices(devices()[:1], settings)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not cpu)))
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return ort.InferenceSession(model, options, enable_fallback=False)


def placement(session: ort.InferenceSession) -> list[tuple[bool, list[str]]]:
    """For each part of the graph, whether it is on the device, and its operators."""
    return [
        (part.ep_name == PROVIDER, [node.op_type for node in part.get_nodes()])
        for part in session.get_provider_graph_assignment_info()
    ]


def stored(array: Array) -> Array:
    """`array` as ONNX Runtime wants it in memory: row-major, and packed if its type is narrow."""
    from onnx import numpy_helper

    if not array.dtype.name.endswith("int4"):
        return np.asarray(array, order="C")
    packed = numpy_helper.from_array(array).raw_data.ljust(array.size, b"\0")
    return np.frombuffer(packed, array.dtype).reshape(array.shape)


def run(session: ort.InferenceSession, feeds: Feeds) -> list[Array]:
    """Like `session.run`, but it also takes and gives bfloat16, and takes narrow integers."""
    from onnx import helper

    # These must outlive the values that point into them.
    arrays = {name: stored(np.asarray(array)) for name, array in feeds.items()}
    values = {
        name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array.view(f"u{array.itemsize}"), helper.np_dtype_to_tensor_dtype(array.dtype)
        )
        for name, array in arrays.items()
    }
    return [
        np.frombuffer(
            ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()),
            helper.tensor_dtype_to_np_dtype(value.element_type()),
        ).reshape(value.shape())
        for value in session.run_with_ort_values(None, values)
    ]


def assert_same(actual: Array, expected: Array, rtol: float = 1e-4, atol: float = 1e-5) -> None:
    """Integers must be equal, and floats close. A narrow float may be two roundings away."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    rtol = max(rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(expected.dtype.name, 0))
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def tokens(batch: int, length: int) -> Feeds:
    """Inputs for MiniLM. Each sentence after the first ends in more padding."""
    random = np.random.default_rng([batch, length])
    used = np.maximum(length - 3 * np.arange(batch), 1)
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)),
        "attention_mask": (np.arange(length) < used[:, None]).astype(np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }
