# SPDX-License-Identifier: MIT
"""Builds vnpu.ko for a guest kernel, into the checkout's own target/module/."""

import shutil
from pathlib import Path

from . import toolchain
from .cache import CHECKOUT, TARGET, Failure, locked, run_logged, say
from .kernel import Kernel


def _make(kernel: Kernel, folder: Path, *arguments: str) -> list[str]:
    """Runs Kbuild, and returns its output if that holds a warning."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "make.log"
    command = kernel.make("--no-print-directory", f"M={CHECKOUT}", f"MO={folder}", *arguments)
    title = f"building vnpu.ko for the {kernel.name} kernel"
    run_logged(title, toolchain.inside(command), log)
    lines = log.read_text().splitlines()
    return lines if any("warning" in line.lower() for line in lines) else []


def build(kernel: Kernel, *variables: str) -> Path:
    """Builds what is stale, shows any warning, and returns the module's path."""
    folder = TARGET / "module" / kernel.name
    with locked(folder.with_suffix(".lock"), "the module"):
        warnings = _make(kernel, folder, *variables, "modules")
    if warnings:
        say("the module's build has warnings:\n" + "\n".join(warnings))
    return folder / "vnpu.ko"


def clippy(kernel: Kernel) -> None:
    """Builds under clippy, and fails on any warning from it, the compilers, objtool or modpost."""
    folder = TARGET / "module" / f"{kernel.name}-clippy"
    with locked(folder.with_suffix(".lock"), "the module"):
        warnings = _make(kernel, folder, "CLIPPY=1", "KRUSTFLAGS=-Dwarnings", "modules")
        if warnings:
            # Kbuild would not repeat a warning about an object that is up to date.
            shutil.rmtree(folder)
            raise Failure("the module's build has warnings:\n" + "\n".join(warnings))
