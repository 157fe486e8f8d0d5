# SPDX-License-Identifier: MIT
"""Builds the user-space tools, and lays a guest's parts beside them for `vnpu vm`."""

import functools
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import host, kernel, module, toolchain
from .cache import CHECKOUT, TARGET, Command, locked, run_logged

RELEASE = TARGET / "release"
VNPU = RELEASE / "vnpu"


def cargo(title: str, *arguments: str) -> str:
    """Runs cargo on the whole workspace, showing progress, and returns its output."""
    log = TARGET / "cargo.log"
    command = [host.cargo(), arguments[0], "--release", "--workspace", *arguments[1:]]
    with locked(TARGET / "cargo.lock", "the tools"):
        run_logged(title, command, log, cwd=CHECKOUT)
        return log.read_text()


@functools.cache
def build() -> None:
    """Builds the programs and libraries."""
    cargo("building the tools", "build")


def _link(link: Path, target: Path | str) -> None:
    """Points a link at `target` in one step, as another run may be reading it."""
    link.parent.mkdir(parents=True, exist_ok=True)
    new = link.with_name(f".{link.name}.{os.getpid()}")
    new.symlink_to(target)
    new.replace(link)


@functools.cache
def prepare_guest(name: str) -> None:
    """Makes the named kernel and its module, where tools/guest/src/launcher/kit.rs looks."""
    chosen = kernel.KERNELS[name]()
    _link(RELEASE / "guest/toolchain", toolchain.root())
    _link(RELEASE / "guest" / name / "kernel", chosen.folder)
    _link(RELEASE / "guest" / name / "vnpu.ko", module.for_guests(chosen))


def vm(arguments: Sequence[str | Path]) -> Command:
    """Builds what is stale, and returns the `vnpu vm` command for these arguments."""
    build()
    # Bad arguments and --help get their answer from the returned command, with no kernel built.
    ask: Command = [VNPU, "vm", "--print-kernel", *arguments]
    name = subprocess.run(ask, capture_output=True, text=True, errors="replace", check=False).stdout
    if name.strip() in kernel.KERNELS:
        prepare_guest(name.strip())
    return [VNPU, "vm", *arguments]
