# SPDX-License-Identifier: MIT
"""Builds the wheel: the package in tools/python, with the programs and both machines inside it.

This is also the build backend (PEP 517) that pyproject.toml names.
"""

import base64
import hashlib
import re
import sys
import tempfile
import zipfile
from pathlib import Path

from . import install, tools, venv
from .cache import CHECKOUT, Failure

# The programs need the C library of the host that built them, or a later one.
TAG = "py3-none-linux_x86_64"

METADATA = """\
Metadata-Version: 2.1
Name: vnpu
Version: {version}
Summary: An NPU that you can insmod, with a guest to run it in
License: MIT; the module and the guest's kernel, QEMU and BusyBox are GPL-2.0
Requires-Python: >={python}
Provides-Extra: onnx
Requires-Dist: onnxruntime>={onnxruntime}; extra == "onnx"
"""

ENTRY_POINTS = """\
[console_scripts]
vnpu = vnpu._commands:vnpu
vnpu-device = vnpu._commands:device

[pytest11]
vnpu = vnpu.pytest_plugin
"""


def _setting(file: str, pattern: str) -> str:
    return str(re.findall(pattern, (CHECKOUT / file).read_text(), re.MULTILINE)[0])


def _write_metadata(folder: Path) -> Path:
    version = _setting("Cargo.toml", r'^version = "(.*)"')
    info = folder / f"vnpu-{version}.dist-info"
    info.mkdir()
    metadata = METADATA.format(
        version=version,
        python=".".join(map(str, venv.OLDEST)),
        onnxruntime=_setting("scripts/requirements.txt", r"^onnxruntime==(.*)"),
    )
    (info / "METADATA").write_text(metadata)
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: vnpu\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    )
    return info


def _pack(files: dict[str, Path], record: str, wheel: Path) -> None:
    """Writes `files` under their names, and lists them in the file `record`."""
    lines = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in files.items():
            archive.write(file, name, compresslevel=1)
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest())
            lines.append(f"{name},sha256={digest.decode().rstrip('=')},{file.stat().st_size}\n")
        archive.writestr(record, "".join([*lines, f"{record},,\n"]))


def build(folder: Path) -> Path:
    """Builds what is stale, and returns the wheel, which is in `folder`."""
    tools.build()
    for kernel in ["stock", "uml"]:
        tools.prepare_guest(kernel)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        top = Path(temporary)
        install.programs(top / "vnpu/lib")
        (top / "vnpu/py.typed").touch()
        info = _write_metadata(top).name
        files = {f"vnpu/{it.name}": it for it in sorted(CHECKOUT.glob("tools/python/vnpu/*.py"))}
        files["vnpu/lib/libvnpu.so"] = tools.RELEASE / "libvnpu.so"
        files |= {f"{info}/licenses/{it.name}": it for it in sorted(CHECKOUT.glob("LICENSES/*"))}
        files |= {str(it.relative_to(top)): it for it in sorted(top.rglob("*")) if it.is_file()}
        wheel = top / f"{info.removesuffix('.dist-info')}-{TAG}.whl"
        _pack(files, f"{info}/RECORD", wheel)
        return wheel.replace(folder / wheel.name)


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Lets pip resolve the dependencies before the long build."""
    return _write_metadata(Path(metadata_directory)).name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """What pip calls."""
    try:
        return build(Path(wheel_directory)).name
    except Failure as error:
        sys.exit(f"vnpu: {error}")
