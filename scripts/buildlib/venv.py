# SPDX-License-Identifier: MIT
"""Python environments in the cache. They use the host's Python, which guests see too."""

import functools
import os
import shutil
import sys
from pathlib import Path

from . import host
from .cache import CHECKOUT, Failure, entry, run_logged, significant_lines

OLDEST = (3, 11)


def _interpreter() -> str:
    if sys.version_info >= OLDEST:
        return os.path.realpath(sys.executable)
    name = f"python{OLDEST[0]}.{OLDEST[1]}"
    found = shutil.which(name)
    if not found:
        raise Failure(f"ONNX Runtime needs a newer Python:\n    sudo apt-get install {name}-venv")
    return found


def _environment(name: str, what: str, requirements: Path) -> Path:
    python = _interpreter()

    def make(folder: Path) -> None:
        host.require_packages()
        log = folder / "pip.log"
        run_logged(f"making {what}", [python, "-m", "venv", folder], log)
        run_logged(f"filling {what}", [folder / "bin/pip", "install", "-r", requirements], log)

    return entry(name, what, [python, *significant_lines(requirements)], make) / "bin"


@functools.cache
def runtime() -> Path:
    """The `bin` folder of the environment with ONNX Runtime."""
    return _environment("python", "the Python environment", CHECKOUT / "scripts/requirements.txt")


@functools.cache
def linters() -> Path:
    """The `bin` folder of the environment with ruff, mypy and Sphinx."""
    return _environment("linters", "the Python linters", CHECKOUT / "scripts/requirements-lint.txt")
