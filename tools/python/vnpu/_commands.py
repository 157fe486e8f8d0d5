# SPDX-License-Identifier: MIT
"""The wheel's commands. Each becomes the real program, which finds its parts beside itself."""

import os
import signal
import sys
from typing import NoReturn

from ._files import program


def _become(name: str) -> NoReturn:
    # Python ignores these, and a program would inherit that.
    for number in [signal.SIGPIPE, signal.SIGXFSZ]:
        signal.signal(number, signal.SIG_DFL)
    real = program().with_name(name)
    os.execv(real, [str(real), *sys.argv[1:]])


def vnpu() -> NoReturn:
    """`vnpu`, whose `run` then uses the ONNX Runtime of the same environment."""
    os.environ.setdefault("VNPU_PYTHON", sys.executable)
    _become("vnpu")


def device() -> NoReturn:
    """`vnpu-device`."""
    _become("vnpu-device")
