# SPDX-License-Identifier: MIT
"""Builds vnpu.ko or the sample driver for a guest kernel, into target/module/."""

import shutil
from pathlib import Path

from . import toolchain
from .cache import CHECKOUT, TARGET, Failure, locked, output, run_logged, say
from .kernel import Kernel

# Where each module's Kbuild is, and how the name of its output folder starts.
MODULES = {"vnpu": (CHECKOUT, ""), "accel_sample": (CHECKOUT / "samples/accel", "sample-")}


def _make(kernel: Kernel, name: str, folder: Path, *arguments: str) -> list[str]:
    """Runs Kbuild, and returns its output if that holds a warning."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "make.log"
    command = kernel.make(
        "--no-print-directory", f"M={MODULES[name][0]}", f"MO={folder}", *arguments
    )
    title = f"building {name}.ko for the {kernel.name} kernel"
    run_logged(title, toolchain.inside(command), log)
    lines = log.read_text().splitlines()
    return lines if any("warning" in line.lower() for line in lines) else []


def build(kernel: Kernel, *variables: str, name: str = "vnpu") -> Path:
    """Builds what is stale, shows any warning, and returns the module's path."""
    folder = TARGET / "module" / f"{MODULES[name][1]}{kernel.name}"
    with locked(folder.with_suffix(".lock"), "the module"):
        warnings = _make(kernel, name, folder, *variables, "modules")
    if warnings:
        say("the module's build has warnings:\n" + "\n".join(warnings))
    return folder / f"{name}.ko"


def for_guests(kernel: Kernel, *variables: str) -> Path:
    """The module without debug information, which would take an emulated guest seconds to read."""
    whole = build(kernel, *variables)
    stripped = whole.with_name("stripped") / whole.name
    with locked(whole.parent.with_suffix(".lock"), "the module"):
        if not stripped.exists() or stripped.stat().st_mtime_ns < whole.stat().st_mtime_ns:
            stripped.parent.mkdir(exist_ok=True)
            partial = stripped.with_suffix(".partial")
            output(toolchain.inside(["strip", "--strip-debug", "-o", partial, whole]))
            partial.replace(stripped)
    return stripped


def clippy(kernel: Kernel, name: str = "vnpu") -> None:
    """Builds under clippy, and fails on any warning from it, the compilers, objtool or modpost.

    The examples in the documentation of rust/accel are compiled too.
    """
    folder = TARGET / "module" / f"{MODULES[name][1]}{kernel.name}-clippy"
    with locked(folder.with_suffix(".lock"), "the module"):
        variables = ["CLIPPY=1", "KRUSTFLAGS=-Dwarnings", "ACCEL_EXAMPLES=1"]
        warnings = _make(kernel, name, folder, *variables, "modules")
        if warnings:
            # Kbuild would not repeat a warning about an object that is up to date.
            shutil.rmtree(folder)
            raise Failure("the module's build has warnings:\n" + "\n".join(warnings))
