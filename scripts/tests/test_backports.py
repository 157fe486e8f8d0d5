# SPDX-License-Identifier: MIT
"""A fresh machine gets the tested kernel and QEMU, from archives that stand in for Debian's."""

import hashlib
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from buildlib import backports
from buildlib.cache import Failure

WANTED = backports.Tested("thing-7.3", "1:7.3.8-1")
CONTROL = "Package: {}\nVersion: {}\nArchitecture: amd64\nMaintainer: x\nDescription: x\n"


@dataclass
class Debian:
    """Signs archives, which it offers through the variables that name a mirror and a snapshot."""

    folder: Path
    monkeypatch: pytest.MonkeyPatch

    def gpg(self, *arguments: str | Path) -> bytes:
        words = ["gpg", "--homedir", self.folder, "--batch", "--passphrase=", *arguments]
        return subprocess.run(words, check=True, capture_output=True).stdout

    def publish(self, variable: str, package: str, version: str, signer: str = "debian") -> Path:
        top = self.folder / variable
        suite = top / "dists" / backports.SUITE
        contents = f"{variable} {version}".encode()
        digest = hashlib.sha256(contents).hexdigest()
        index = CONTROL.format(package, version)
        index += f"Filename: it.deb\nSize: {len(contents)}\nSHA256: {digest}\n"
        (suite / "main/binary-amd64").mkdir(parents=True)
        (suite / "main/binary-amd64/Packages").write_text(index)
        (top / "it.deb").write_bytes(contents)
        index_digest = hashlib.sha256(index.encode()).hexdigest()
        until = 2001 if variable == "VNPU_SNAPSHOT" else 2999
        (suite / "Release").write_text(
            f"Suite: {backports.SUITE}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\n"
            f"Valid-Until: Mon, 01 Jan {until} 00:00:00 UTC\nSHA256:\n"
            f" {index_digest} {len(index)} main/binary-amd64/Packages\n"
        )
        self.gpg("-u", signer, "-o", suite / "InRelease", "--clearsign", suite / "Release")
        self.monkeypatch.setenv(variable, f"copy:{top}")
        return top

    def fetch(self) -> str:
        archive = backports.holding(WANTED, self.folder / "state", self.folder / "trusted.gpg")
        download = archive.apt("apt-get", "download", WANTED.package)
        subprocess.run(download, cwd=archive.state, check=True, capture_output=True)
        return next(archive.state.glob("*.deb")).read_text()


@pytest.fixture
def debian(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Debian]:
    made = Debian(tmp_path_factory.mktemp("gpg"), monkeypatch)
    for name in ["debian", "stranger"]:
        made.gpg("--quick-generate-key", name, "ed25519", "sign")
    (made.folder / "trusted.gpg").write_bytes(made.gpg("--export", "debian"))
    yield made
    subprocess.run(["gpgconf", "--homedir", made.folder, "--kill", "all"], check=True)


def test_a_newer_version_of_the_series_comes_from_backports(debian: Debian) -> None:
    debian.publish("VNPU_MIRROR", WANTED.package, "1:7.3.9-1")
    debian.publish("VNPU_SNAPSHOT", WANTED.package, WANTED.version)
    assert debian.fetch() == "VNPU_MIRROR 1:7.3.9-1"


@pytest.mark.parametrize("newer", [("thing-7.5", "1:7.5.1-1"), (WANTED.package, "1:7.30.1-1")])
def test_the_expired_snapshot_serves_once_backports_have_moved_on(
    debian: Debian, newer: tuple[str, str]
) -> None:
    debian.publish("VNPU_MIRROR", *newer)
    debian.publish("VNPU_SNAPSHOT", WANTED.package, WANTED.version)
    assert debian.fetch() == f"VNPU_SNAPSHOT {WANTED.version}"


@pytest.mark.parametrize(
    ("version", "signer", "complaint"),
    [(WANTED.version, "stranger", "not signed"), ("1:7.3.7-1", "debian", "does not hold")],
)
def test_a_wrong_snapshot_is_refused(
    debian: Debian, version: str, signer: str, complaint: str
) -> None:
    debian.publish("VNPU_MIRROR", "thing-7.5", "1:7.5.1-1")
    debian.publish("VNPU_SNAPSHOT", WANTED.package, version, signer)
    with pytest.raises(Failure, match=complaint):
        debian.fetch()
