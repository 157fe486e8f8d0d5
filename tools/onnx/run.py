# SPDX-License-Identifier: MIT
"""Runs an ONNX model on the device, with inputs and outputs in numpy's files.

This is `vnpu run`, which holds this file and passes the plug-in's path as the first argument.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards what is written to standard error meanwhile, by libraries too."""
    with open(os.dup(2), "wb") as saved, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


try:
    import numpy as np

    # Before its log can be set up, it warns of each device that is not on PCI, as a soft chip is.
    with silenced():
        import onnxruntime as ort
    from numpy.typing import NDArray
except ImportError as missing:
    sys.exit(
        f"vnpu: {sys.executable} cannot import {missing.name}; run `pip install onnxruntime`,"
        " or set VNPU_PYTHON to a Python that has it"
    )

PROVIDER = "VnpuExecutionProvider"
NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


class UserError(Exception):
    """An error whose message says all that the user needs."""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Reads the command line."""
    parser = argparse.ArgumentParser(prog="vnpu run", description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="NAME=FILE.npy; FILE.npz, for the inputs that its arrays are named after; or FILE.npy,"
        " for the input that it is named after, or else the first that is left",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        metavar="PATH",
        help="a folder for NAME.npy files (default: this one), FILE.npz, or FILE.npy",
    )
    parser.add_argument(
        "--device",
        default=os.environ.get("VNPU_DEVICE") or None,
        help="N, accelN, a path or a bus address (default: $VNPU_DEVICE, or the first)",
    )
    parser.add_argument(
        "--engines", type=int, default=1, metavar="N", help="spread the model over N engines"
    )
    parser.add_argument("--no-cpu", action="store_true", help="fail if a node needs the CPU")
    parser.add_argument(
        "--compare",
        action="store_true",
        help="print each node's error against the CPU provider, worst first",
    )
    parser.add_argument(
        "--repeat", type=int, default=0, metavar="N", help="time N more runs, and print the median"
    )
    return parser.parse_intermixed_args(arguments)


def is_named(device: ort.OrtEpDevice, name: str) -> bool:
    """Whether `name` is the device's number, accelN, a path to its node, or its bus address."""
    node = Path(device.ep_metadata["node"])
    is_node = node.name in (name, f"accel{name}") or Path(name).resolve() == node
    return is_node or name == device.ep_metadata["bus_address"]


def find_device(plugin: str, options: argparse.Namespace) -> ort.OrtEpDevice:
    """Loads the plug-in, and chooses among its devices."""
    # Errors come as exceptions.
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library("vnpu", plugin)
    devices = [d for d in ort.get_ep_devices() if d.ep_name == PROVIDER]
    if not devices:
        raise UserError("there is no vnpu device; load vnpu.ko, or run this under `vnpu vm`")
    chosen = [d for d in devices if options.device is None or is_named(d, options.device)]
    if not chosen:
        nodes = ", ".join(d.ep_metadata["node"] for d in devices)
        raise UserError(f"{options.device} is not a vnpu device; these are: {nodes}")
    return chosen[0]


def open_session(device: ort.OrtEpDevice, options: argparse.Namespace) -> ort.InferenceSession:
    """Loads the model, and lists the nodes that are left to the CPU."""
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as report:
        settings.add_provider_for_devices(
            [device], {"report": report.name, "engines": str(options.engines)}
        )
        session = ort.InferenceSession(options.model, settings, enable_fallback=False)
        refusals = [line.rstrip("\n").split("\t", 2) for line in report]
    # The report also has operators that ONNX Runtime then replaced with simpler ones.
    on_cpu = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != PROVIDER
        for node in part.get_nodes()
    } - set(device.ep_metadata["control_flow"].split(","))
    left = dict.fromkeys(f"  {op} {name}: {why}" for op, name, why in refusals if op in on_cpu)
    if left:
        print("vnpu: these nodes are left to the CPU:", *left, sep="\n", file=sys.stderr)
        if options.no_cpu:
            raise UserError("the model does not run wholly on the device")
    return session


def load(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """Reads a .npy or .npz file, whatever it is called."""
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is not a .npy or .npz file; write it with numpy.save")
            file.seek(0)
            data = np.load(file, allow_pickle=False)
            if isinstance(data, np.ndarray):
                return data
            return {name: np.asarray(data[name]) for name in data.files}
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def describe(spec: ort.NodeArg) -> str:
    """An input's name, type and shape."""
    element = spec.type.removeprefix("tensor(").removesuffix(")")
    extents = ", ".join("?" if extent is None else str(extent) for extent in spec.shape)
    return f"{spec.name} ({NUMPY_NAMES.get(element, element)}[{extents}])"


def convert(array: NDArray[Any], spec: ort.NodeArg, source: str) -> NDArray[Any]:
    """Gives `array` the input's type and layout. Floats may be rounded; nothing else may change."""
    problem = f"{source} holds {array.dtype.name}{list(array.shape)}, for input {describe(spec)}"
    fixed = zip(spec.shape, array.shape, strict=False)
    fits = array.ndim == len(spec.shape) and all(a == b for a, b in fixed if isinstance(a, int))
    # ONNX Runtime describes an input of unknown rank as a scalar, so neither can be checked.
    if spec.shape and not fits:
        raise UserError(f"{problem}: the shape does not fit")
    element = spec.type.removeprefix("tensor(").removesuffix(")")
    try:
        wanted = np.dtype(NUMPY_NAMES.get(element, element))
    except TypeError as error:
        raise UserError(f"{problem}: numpy's files cannot hold that type") from error
    if array.dtype.kind not in ("US" if wanted.kind == "U" else "biuf"):
        raise UserError(f"{problem}: the type does not fit")
    with np.errstate(all="ignore"):
        converted = np.asarray(array, dtype=wanted, order="C")
    if wanted.kind != "U" and array.dtype != wanted:
        spoiled = (
            np.isinf(converted) != np.isinf(array) if wanted.kind == "f" else converted != array
        )
        if spoiled.any():
            raise UserError(f"{problem}: the value {array[spoiled].flat[0]} does not fit")
    return converted


def read_inputs(arguments: Sequence[str], session: ort.InferenceSession) -> dict[str, NDArray[Any]]:
    """Matches the files on the command line with the model's inputs."""
    required = {spec.name: spec for spec in session.get_inputs()}
    specs = required | {spec.name: spec for spec in session.get_overridable_initializers()}
    takes = "the model takes " + (", ".join(map(describe, required.values())) or "no input")
    feeds: dict[str, NDArray[Any]] = {}
    unnamed = []

    def feed(name: str, array: NDArray[Any], source: str) -> None:
        if name not in specs:
            raise UserError(f"{source}: there is no input {name!r}; {takes}")
        if name in feeds:
            raise UserError(f"{source}: input {name!r} is given twice")
        feeds[name] = convert(array, specs[name], source)

    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or os.path.exists(argument):
            name, path = "", argument
        data = load(path)
        if isinstance(data, dict) and name:
            if name not in data and len(data) != 1:
                raise UserError(f"{path} holds {', '.join(data) or 'nothing'}, but not {name!r}")
            feed(name, data.get(name, next(iter(data.values()))), path)
        elif isinstance(data, dict):
            for key, array in data.items():
                # numpy.savez numbers the arrays that it is given no names for.
                if key not in specs and re.fullmatch(r"arr_\d+", key):
                    unnamed.append((array, f"{key} in {path}"))
                else:
                    feed(key, array, f"{key} in {path}")
        elif name or Path(path).stem in specs:
            feed(name or Path(path).stem, data, path)
        else:
            unnamed.append((data, path))
    left = [name for name in required if name not in feeds]
    if len(unnamed) > len(left):
        raise UserError(f"no input is left for {unnamed[len(left)][1]}; {takes}")
    if len(unnamed) < len(left):
        raise UserError(f"nothing is given for {', '.join(left[len(unnamed) :])}; {takes}")
    for name, (array, source) in zip(left, unnamed, strict=True):
        feed(name, array, source)
    return feeds


def write_outputs(outputs: dict[str, Any], target: Path) -> None:
    """Saves each output, and says where."""
    if target.suffix == ".npy" and len(outputs) > 1:
        raise UserError(f"{target} cannot hold {len(outputs)} outputs; name a folder or a .npz")
    arrays = {}
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray):
            raise UserError(f"output {name!r} is not a tensor, so numpy's files cannot hold it")
        arrays[name] = value.astype(str) if value.dtype == object else value
    paths = dict.fromkeys(arrays, target)
    if target.suffix not in (".npy", ".npz"):
        for name in arrays:
            stem = re.sub(r"[^\w.-]", "_", name)
            while target / f"{stem}.npy" in paths.values():
                stem += "_"
            paths[name] = target / f"{stem}.npy"
    try:
        next(iter(paths.values())).parent.mkdir(parents=True, exist_ok=True)
        if target.suffix == ".npz":
            # Not numpy.savez, which cannot take an array called "file".
            with zipfile.ZipFile(target, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        else:
            for name, array in arrays.items():
                np.save(paths[name], array)
    except OSError as error:
        raise UserError(f"cannot write {error.filename or target}: {error.strerror}") from error
    for name, array in arrays.items():
        print(f"{name}: {array.dtype.name}{list(array.shape)} -> {paths[name]}")


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, as a part of the largest finite magnitude that was expected."""
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(float), expected.astype(float)
    # In f16, the huge negative number that masks a score is about the least that f16 has.
    masked = (expected <= -1e9) & (actual <= np.finfo(np.float16).min / 2)
    differs = ~(masked | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    worst = np.nan_to_num(np.abs(actual[differs] - expected[differs]), nan=np.inf, posinf=np.inf)
    scale = np.abs(expected[np.isfinite(expected) & ~masked]).max(initial=0) or 1
    return float(worst.max(initial=0) / scale)


def compare(device: ort.OrtEpDevice, path: Path, feeds: dict[str, NDArray[Any]]) -> None:
    """Runs the model on both providers with every value as an output, and prints the errors."""
    try:
        import onnx
    except ImportError as error:
        raise UserError("--compare needs the package onnx; run `pip install onnx`") from error
    model = onnx.load(path, load_external_data=False)
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    names = [name for node in nodes for name in node.output if name]
    given = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=it) for it in names if it not in given)

    def values(devices: list[ort.OrtEpDevice]) -> dict[str, Any]:
        settings = ort.SessionOptions()
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        folder = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(folder, str(path.resolve().parent))
        settings.add_provider_for_devices(devices, {})
        session = ort.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)
        return dict(zip(names, session.run(names, feeds), strict=True))

    # The first session has named any node that overflows.
    with silenced():
        actual = values([device])
    expected = values([d for d in ort.get_ep_devices() if d.ep_name == "CPUExecutionProvider"])
    rows = []
    for node in nodes:
        arrays = [it for it in node.output if isinstance(expected.get(it), np.ndarray)]
        numeric = [it for it in arrays if expected[it].dtype.kind in "biuf"]
        if numeric:
            worst = max(relative_error(actual[it], expected[it]) for it in numeric)
            rows.append((worst, node.op_type, node.name or numeric[0]))
    print(f"\n{'ERROR':>9}  NODE")
    # Of equal errors the earlier node comes first, so an overflow heads the nodes that it spoils.
    for worst, operator, name in sorted(rows, key=lambda row: -row[0]):
        print(f"{worst:9.2e}  {operator} {name!r}")


def run(plugin: str, arguments: Sequence[str]) -> None:
    """Does what the command line asks."""
    options = parse(arguments)
    if not options.model.is_file():
        raise UserError(f"there is no model file {options.model}")
    device = find_device(plugin, options)
    session = open_session(device, options)
    feeds = read_inputs(options.inputs, session)
    names = [spec.name for spec in session.get_outputs()]
    write_outputs(dict(zip(names, session.run(names, feeds), strict=True)), options.output)
    times = []
    for _ in range(options.repeat):
        start = time.perf_counter()
        session.run(names, feeds)
        times.append(time.perf_counter() - start)
    if times:
        print(f"median of {len(times)} runs: {statistics.median(times) * 1000:.2f} ms")
    if options.compare:
        compare(device, options.model, feeds)


def main(arguments: Sequence[str]) -> None:
    """Takes the plug-in's path and the user's arguments, and exits with a message if they fail."""
    try:
        run(arguments[0], arguments[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        # ONNX Runtime's errors have no common class.
        if not isinstance(error, UserError) and "onnxruntime" not in type(error).__module__:
            raise
        sys.exit(f"vnpu: {str(error).rpartition('vnpu: ')[2].strip()}")


if __name__ == "__main__":
    main(sys.argv[1:])
