# SPDX-License-Identifier: MIT
"""Debian's packages of Linux: the stock kernel, and the source that every kernel is built from."""

import functools
import re
import shutil
from pathlib import Path

from . import backports, host, toolchain
from .cache import Command, Failure, entry, output, run_logged

SERIES = backports.LINUX.series


@functools.cache
def packages() -> Path:
    """The source, image and modules of the newest stock kernel of the series, unpacked."""

    def make(folder: Path) -> None:
        host.require_packages()
        state, log = folder / "apt", folder / "download.log"
        apt = backports.holding(backports.LINUX, state, toolchain.keyring()).apt
        headers = output(apt("apt-cache", "pkgnames", f"linux-headers-{SERIES}.")).split()
        release = newest_release(headers)
        shown = output(apt("apt-cache", "show", f"linux-headers-{release}"))
        version = re.findall(r"^Version: (.*)", shown, re.MULTILINE)[0]
        names = [f"linux-{part}-{release}" for part in ["base", "headers", "binary-unsigned"]]
        names += [f"linux-modules-{release}", f"linux-source-{SERIES}"]
        download = apt("apt-get", "download", *(f"{name}={version}" for name in names))
        run_logged(f"downloading Linux {release}", download, log, cwd=state)
        for package in state.glob("*.deb"):
            run_logged(f"unpacking {package.name}", ["dpkg-deb", "-x", package, folder], log)
        archive = folder / f"usr/src/linux-source-{SERIES}.tar.xz"
        untar: Command = ["tar", "--no-same-owner", "-I", "xz -T0", "-xf", archive, "-C", folder]
        run_logged("unpacking the kernel's source", toolchain.inside(untar), log)
        archive.unlink()
        shutil.rmtree(state)
        (folder / "release").write_text(release)

    return entry("linux", f"a copy of Linux {SERIES}", [SERIES], make)


def newest_release(headers: list[str]) -> str:
    """Picks the newest plain amd64 release from the names of header packages."""
    found = (re.fullmatch(r"linux-headers-([\d.]+\+deb[\d.+]+-amd64)", name) for name in headers)
    releases = [match[1] for match in found if match]
    if not releases:
        raise Failure(f"Debian's backports hold the source of Linux {SERIES}, but no kernel of it")
    return max(releases, key=lambda release: [int(part) for part in re.findall(r"\d+", release)])


def source() -> Path:
    """The kernel's source tree, which stays clean."""
    return packages() / f"linux-source-{SERIES}"


def release() -> str:
    """The stock kernel's release, as `uname -r` prints it."""
    return (packages() / "release").read_text()
