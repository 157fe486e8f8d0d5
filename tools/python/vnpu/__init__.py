# SPDX-License-Identifier: MIT
"""An NPU that you can insmod: its files, ONNX Runtime sessions on it, and its faults and counters.

Devices exist in a guest, so run your program with `vnpu vm -- python program.py`.
"""

from ._device import Device
from ._files import Error, path
from ._onnx import PROVIDER, options, session

__all__ = ["PROVIDER", "Device", "Error", "options", "path", "session"]
