# SPDX-License-Identifier: MIT
"""Finds the `vnpu` program, beside which all else lies, and asks it things."""

import functools
import os
import shutil
import subprocess
from pathlib import Path


class Error(RuntimeError):
    """Something that vnpu could not do. The message says what to do about it."""


@functools.cache
def program() -> Path:
    """The wheel's own `vnpu`, or when this package is used from a checkout, the one on the PATH."""
    own = Path(__file__).with_name("lib") / "vnpu"
    found = own if own.exists() else shutil.which("vnpu")
    if not found:
        raise Error("there is no vnpu program on the PATH; run this under tools/vm")
    return Path(found).resolve()


def ask(*arguments: str) -> str:
    """What `vnpu` prints for these arguments."""
    done = subprocess.run(
        [program(), *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()
        raise Error(message.removeprefix("vnpu: ") or f"vnpu ended with status {done.returncode}")
    return os.fsdecode(done.stdout)


def path(part: str) -> Path:
    """Where a file is that `vnpu path` knows, such as "onnxruntime", the plug-in."""
    return Path(ask("path", part).removesuffix("\n"))
