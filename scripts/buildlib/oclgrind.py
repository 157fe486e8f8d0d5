# SPDX-License-Identifier: MIT
"""Debian's Oclgrind, unpacked in the cache: the baseline of `vnpu check`.

Only the previous release of Debian has it, so that is a second source of packages for its root.
"""

import functools
import shlex
from pathlib import Path

from . import backports, host, toolchain
from .cache import Command, entry

# The previous release's own libreadline is in /lib, which the root does not show.
PACKAGES = ["oclgrind", "libreadline8t64", "ocl-icd-libopencl1", "coreutils", "dash"]


@functools.cache
def root() -> Path:
    """The root that holds Oclgrind, made if need be."""

    def make(folder: Path) -> None:
        host.require_namespaces()
        source = shlex.quote(f"deb {backports.mirror()} {toolchain.PREVIOUS_SUITE} main")
        options = [
            f"--include={','.join(PACKAGES)}",
            f'--setup-hook=echo {source} >> "$1/etc/apt/sources.list"',
        ]
        toolchain.unpack(toolchain.SUITE, folder / "root", toolchain.keyring(), options)

    recipe = [toolchain.SUITE, toolchain.PREVIOUS_SUITE, *PACKAGES]
    return entry("oclgrind", "Oclgrind", recipe, make) / "root"


def inside(command: Command) -> Command:
    """Wraps a command to run on the host in the root, where `oclgrind` is on the path."""
    return toolchain.inside(command, top=root())
