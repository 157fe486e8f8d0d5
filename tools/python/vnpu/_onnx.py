# SPDX-License-Identifier: MIT
"""ONNX Runtime sessions on a device."""

import functools
import os
from typing import Any

from ._device import Device
from ._files import Error, path

PROVIDER = "VnpuExecutionProvider"


@functools.cache
def _runtime() -> Any:
    """The module `onnxruntime`, with the plug-in loaded."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise Error(f"{error}; run `pip install onnxruntime`") from error
    if not any(device.ep_name == PROVIDER for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library("vnpu", str(path("onnxruntime")))
    return onnxruntime


def session(
    model: str | bytes | os.PathLike[str],
    *,
    device: Device | int | str | None = None,
    allow_cpu: bool = False,
    options: Any = None,
    **settings: object,
) -> Any:
    """An `onnxruntime.InferenceSession` for a model's path or bytes, on a device.

    ONNX Runtime would by itself repeat a failed run on the CPU. This session raises instead, and
    refuses a model with nodes that the device cannot run, unless `allow_cpu` is set. `options` are
    the `SessionOptions` to start from, and `settings` are the provider's, such as `engines=2`.
    """
    node = (device if isinstance(device, Device) else Device(device)).node
    ort = _runtime()
    ours = [it for it in ort.get_ep_devices() if it.ep_name == PROVIDER]
    chosen = [it for it in ours if it.ep_metadata["node"] == node]
    if not chosen:
        raise Error(f"ONNX Runtime looks for devices only once, and {node} was not there then")
    options = options or ort.SessionOptions()
    options.add_provider_for_devices(chosen, {key: str(it) for key, it in settings.items()})
    if not allow_cpu:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort.InferenceSession(model, options, enable_fallback=False)
