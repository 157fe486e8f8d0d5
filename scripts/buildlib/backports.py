# SPDX-License-Identifier: MIT
"""Where the kernel and QEMU come from: Debian's backports, or a snapshot once those have moved on.

Backports keep only the newest versions. For as long as they hold the series that vnpu was tested
with, its newest version is taken. After that it is the tested version itself.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from .cache import Command, Failure, output, run_logged, say

SUITE = "trixie-backports"
MIRROR = "http://deb.debian.org/debian"
# The archive on a day when it held the tested versions. Change the three together.
SNAPSHOT = "http://snapshot.debian.org/archive/debian/20261230T000000Z"


@dataclass(frozen=True)
class Tested:
    """A package, and the last version of it that passed the tests."""

    package: str
    version: str

    @property
    def series(self) -> str:
        """The version up to its second dot."""
        return ".".join(self.version.split(".")[:2])


LINUX = Tested("linux-source-7.3", "7.3.8-1~bpo13+1")
QEMU = Tested("qemu-system-x86", "1:11.1.4+ds-1~bpo13+2")


@dataclass(frozen=True)
class Archive:
    """One apt source, read into the folder `state`, and trusted only if `keyring` verifies it."""

    source: str
    state: Path
    keyring: Path

    def apt(self, program: str, *arguments: str) -> Command:
        """A command of apt's that knows this source alone."""
        settings = {
            "Dir::State": self.state,
            "Dir::State::status": self.state / "status",
            "Dir::Cache": self.state,
            "Dir::Etc::sourcelist": self.state / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::Etc::trusted": self.keyring,
            "Dir::Etc::trustedparts": "-",
            "APT::Sandbox::User": "root",
            "APT::Update::Error-Mode": "any",
            "Acquire::Retries": 3,
        }
        return [program, *(f"-o{name}={value}" for name, value in settings.items()), *arguments]

    def versions(self, package: str) -> list[str]:
        """Reads the source's index, and lists the versions that it has of a package."""
        (self.state / "lists/partial").mkdir(parents=True)
        (self.state / "sources.list").write_text(self.source + "\n")
        (self.state / "status").touch()
        log = self.state / "update.log"
        run_logged("reading Debian's backports", self.apt("apt-get", "update"), log)
        listed = output(self.apt("apt-cache", "madison", package))
        rows = ([cell.strip() for cell in line.split("|")] for line in listed.splitlines())
        return [version for name, version, _ in rows if name == package]


def mirror() -> str:
    """The address of Debian's archive."""
    return os.environ.get("VNPU_MIRROR") or MIRROR


def holding(tested: Tested, state: Path, keyring: Path) -> Archive:
    """The archive from which to take a package, with its index read into a folder in `state`."""
    live = Archive(f"deb {mirror()} {SUITE} main", state / "live", keyring)
    if any(found.startswith(f"{tested.series}.") for found in live.versions(tested.package)):
        return live

    snapshot = os.environ.get("VNPU_SNAPSHOT") or SNAPSHOT
    say(f"backports have moved on from {tested.package} {tested.version}; using {snapshot}")
    # An old index has expired, and its signature is as good as ever.
    old = Archive(f"deb [check-valid-until=no] {snapshot} {SUITE} main", state / "old", keyring)
    if tested.version not in old.versions(tested.package):
        raise Failure(f"{snapshot} does not hold {tested.package} {tested.version}")
    return old
