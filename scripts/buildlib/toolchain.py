# SPDX-License-Identifier: MIT
"""The toolchain root: Debian's compilers and QEMU, unpacked in the cache and entered with bwrap.

Packages are only unpacked. No maintainer script runs, so it needs neither root nor subordinate
user ids, and its owner can delete it.
"""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from . import backports, host
from .cache import CACHE, CHECKOUT, TARGET, Command, entry, output, run_logged, significant_lines

SUITE = "trixie"
PREVIOUS_SUITE = "bookworm"
KEYRINGS = Path("/usr/share/keyrings")

# Only QEMU comes from backports: a newer rustc could not build for the stock kernel.
PINS = f"Package: qemu-* seabios\nPin: release n={backports.SUITE}\nPin-Priority: 990\n"

# What update-alternatives would have made.
LINKS = {"awk": "gawk", "cc": "gcc"}

# Settings of the host's own compilers, or of a calling make, mean nothing in the root.
KEPT_VARIABLES = ["HOME", "TERM"]
VARIABLES = ["PATH=/usr/lib/llvm-19/bin:/usr/bin:/usr/sbin", "LANG=C.UTF-8", "TMPDIR=/run/tmp"]


def unpack(suite: str, target: Path, keyring: Path, options: Command) -> None:
    """Unpacks packages of a Debian suite, and all that they depend on, into `target`."""
    mirror = os.environ.get("VNPU_MIRROR")
    command: Command = [
        "mmdebstrap",
        "--variant=extract",
        f"--mode={'chrootless' if os.geteuid() else 'root'}",
        "--verbose",
        f"--keyring={keyring}",
        "--aptopt=Acquire::Retries 3",
        *options,
        suite,
        target,
        *([mirror] if mirror else []),
    ]
    run_logged(f"unpacking Debian {suite}", command, target.with_suffix(".log"))


def keyring() -> Path:
    """Keys that verify SUITE. An older host gets them from the last suite, which it can verify."""
    own = KEYRINGS / "debian-archive-keyring.gpg"
    if any(KEYRINGS.glob(f"debian-archive-{SUITE}-*")):
        return own

    def make(folder: Path) -> None:
        unpack(PREVIOUS_SUITE, folder / "root", own, ["--include=debian-archive-keyring"])

    folder = entry("keyring", "Debian's current keyring", [PREVIOUS_SUITE], make)
    return folder / "root/usr/share/keyrings" / own.name


@functools.cache
def root() -> Path:
    """The toolchain root, made if need be."""
    packages = sorted(" ".join(significant_lines(CHECKOUT / "scripts/toolchain.list")).split())

    def make(folder: Path) -> None:
        host.require_namespaces()
        keys = keyring()
        pins = folder / "pins"
        pins.write_text(PINS)
        source = folder / "source"
        source.write_text(backports.holding(backports.QEMU, folder / "apt", keys).source + "\n")
        shutil.rmtree(folder / "apt")
        options = [
            f"--include={','.join(packages)}",
            f'--setup-hook=cat {shlex.quote(str(source))} >> "$1/etc/apt/sources.list"',
            f'--setup-hook=cp {shlex.quote(str(pins))} "$1/etc/apt/preferences.d/backports"',
        ]
        unpack(SUITE, folder / "root", keys, options)
        for name, target in LINKS.items():
            (folder / "root/usr/bin" / name).symlink_to(target)

    return entry("toolchain", "the toolchain", [SUITE, PINS, *packages], make) / "root"


def inside(
    command: Command, *, cwd: Path = CHECKOUT, share: Sequence[Path] = (), top: Path | None = None
) -> Command:
    """Wraps a command to run in the root, or in another one at `top`.

    It sees /tmp, the cache, the checkout and its output, `cwd` and `share` at their own paths.
    """
    top = top or root()
    host.require_namespaces()
    wrapped: list[str | Path] = ["bwrap", "--die-with-parent", "--unshare-pid"]
    for name in ["usr", "etc"]:
        wrapped += ["--ro-bind", top / name, f"/{name}"]
    for name in ["bin", "sbin", "lib", "lib32", "lib64"]:
        wrapped += ["--symlink", f"usr/{name}", f"/{name}"]
    wrapped += ["--dev", "/dev", "--proc", "/proc"]
    # Process ids repeat from one such namespace to the next, and temporary files' names with them.
    wrapped += ["--tmpfs", "/run/tmp"]
    TARGET.mkdir(parents=True, exist_ok=True)
    for folder in sorted({Path("/tmp"), CACHE, CHECKOUT, TARGET, cwd, *share} - {Path("/")}):
        wrapped += ["--bind", folder, folder]
    words = [str(word) for word in [cwd, *command]]
    # Make cannot take a space or a colon in a path, so such a folder also gets a plain name.
    for alias, folder in [
        ("/vnpu/target", TARGET),
        ("/vnpu/cache", CACHE),
        ("/vnpu/src", CHECKOUT),
    ]:
        if re.search(r"[^\w./+-]", str(folder), re.ASCII):
            wrapped += ["--bind", folder, alias]
            words = [word.replace(str(folder), alias) for word in words]
    kept = [f"{name}={os.environ[name]}" for name in KEPT_VARIABLES if name in os.environ]
    wrapped += ["--chdir", words[0], "/usr/bin/env", "-i", *VARIABLES, *kept]
    return [*wrapped, *words[1:]]


@functools.cache
def compilers() -> list[str]:
    """The versions of the root's compilers. A kernel build stays good while they stay the same."""
    record = root().parent / "compilers"
    if not record.exists():
        versions = [output(inside([name, "--version"])) for name in ["rustc", "clang", "gcc"]]
        partial = record.with_suffix(f".{os.getpid()}")
        partial.write_text("\n".join(text.splitlines()[0] for text in versions))
        partial.replace(record)
    return record.read_text().splitlines()
