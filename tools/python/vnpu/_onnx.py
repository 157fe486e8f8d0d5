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
REFUSES = "vnpu: the device refuses these nodes"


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


def _devices() -> list[Any]:
    """The `OrtEpDevice` of each device."""
    return [it for it in _runtime().get_ep_devices() if it.ep_name == PROVIDER]


def _refusals(report: bytes, operators: set[str] | None = None) -> str:
    """A line for each node in the provider's report, or only for those of `operators`."""
    rows = (line.split("\t", 2) for line in report.decode(errors="replace").splitlines())
    kept = (row for row in rows if operators is None or row[0] in operators)
    return "".join(dict.fromkeys(f"\n  {operator} {name}: {why}" for operator, name, why in kept))


def _add_provider(to: Any, device: Device | int | str | None, settings: dict[str, object]) -> Any:
    address = (device if isinstance(device, Device) else Device(device)).bus_address
    chosen = [it for it in _devices() if it.ep_metadata["bus_address"] == address]
    if not chosen:
        raise Error(f"ONNX Runtime looks for devices only once, and {address} was not there then")
    to = to or _runtime().SessionOptions()
    to.add_provider_for_devices(chosen, {key: str(it) for key, it in settings.items()})
    return to


def options(*, device: Device | int | str | None = None, **settings: object) -> Any:
    """`onnxruntime.SessionOptions` that choose a device, for a library that makes its own sessions.

    The CPU gets the nodes that the device refuses. `settings` are the provider's.
    """
    return _add_provider(None, device, settings)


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
    with tempfile.NamedTemporaryFile() as scratch:
        settings = {"report": scratch.name} | settings
        report = Path(str(settings["report"]))
        earlier = report.stat().st_size if report.is_file() else 0
        options = _add_provider(options, device, settings)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")

        def written() -> bytes:
            return report.read_bytes()[earlier:] if report.is_file() else b""

        try:
            made = _runtime().InferenceSession(model, options, enable_fallback=False)
        except Exception as error:
            # The CPU provider may have no kernel for a node that the device has refused.
            refusals = _refusals(written())
            if not refusals or "vnpu: " in str(error):
                raise
            raise type(error)(f"{str(error).strip()}\n{REFUSES}:{refusals}") from None
        parts = (it for it in made.get_provider_graph_assignment_info() if it.ep_name != PROVIDER)
        on_cpu = {node.op_type for part in parts for node in part.get_nodes()}
        on_cpu -= set(_devices()[0].ep_metadata["control_flow"].split(","))
        if on_cpu and not allow_cpu:
            fail = _runtime().capi.onnxruntime_pybind11_state.Fail
            advice = "which allow_cpu=True would leave to the CPU"
            raise fail(f"{REFUSES}, {advice}:{_refusals(written(), on_cpu)}")
        return made
