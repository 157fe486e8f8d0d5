# SPDX-License-Identifier: MIT
"""ONNX Runtime sessions on a device."""

import functools
import os
import tempfile
from pathlib import Path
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


def _refusals(report: bytes) -> str:
    """A line for each node in the provider's report."""
    rows = (line.split("\t", 2) for line in report.decode(errors="replace").splitlines())
    return "".join(dict.fromkeys(f"\n  {operator} {name}: {why}" for operator, name, why in rows))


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
    address = (device if isinstance(device, Device) else Device(device)).bus_address
    ort = _runtime()
    ours = [it for it in ort.get_ep_devices() if it.ep_name == PROVIDER]
    chosen = [it for it in ours if it.ep_metadata["bus_address"] == address]
    if not chosen:
        raise Error(f"ONNX Runtime looks for devices only once, and {address} was not there then")
    options = options or ort.SessionOptions()
    if not allow_cpu:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with tempfile.NamedTemporaryFile() as scratch:
        given = {"report": scratch.name} | {key: str(it) for key, it in settings.items()}
        options.add_provider_for_devices(chosen, given)
        report = Path(given["report"])
        earlier = report.stat().st_size if report.is_file() else 0
        try:
            return ort.InferenceSession(model, options, enable_fallback=False)
        except Exception as error:
            refusals = _refusals(report.read_bytes()[earlier:]) if report.is_file() else ""
            if not refusals or "vnpu: " in str(error):
                raise
            advice = "" if allow_cpu else ", which allow_cpu=True would leave to the CPU"
            message = f"{str(error).strip()}\nvnpu: the device refuses these nodes{advice}:"
            raise type(error)(message + refusals) from None
