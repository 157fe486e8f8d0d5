# SPDX-License-Identifier: MIT
"""What the launcher's tests share: starting a guest, and talking to it."""

import os
import select
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

VM = Path(__file__).resolve().parents[2] / "vm"
# What that runs, for the tests that need not wait for it to find nothing stale.
VNPU = VM.parents[1] / os.environ.get("CARGO_TARGET_DIR", "target") / "release/vnpu"
IS_UML = os.environ.get("VNPU_MACHINE") == "uml"
# Only a hang reaches it.
SECONDS = 600

Run = subprocess.CompletedProcess[bytes]


def command(options: str, script: str, *words: str | Path) -> list[str | Path]:
    """The command that runs a shell script in a guest."""
    return [VNPU, "vm", *options.split(), "--", "sh", "-c", script, "sh", *words]


def vm(options: str, script: str, *words: str, stdin: bytes = b"") -> Run:
    """Runs a shell script in a guest."""
    return run(command(options, script, *words), stdin=stdin)


def run(words: Sequence[str | bytes | Path], *, cwd: Path = VM.parent, stdin: bytes = b"") -> Run:
    return subprocess.run(
        words,
        cwd=cwd,
        env={**os.environ, "GREETING": "a=b\n'ü'"},
        input=stdin,
        capture_output=True,
        timeout=SECONDS,
        check=False,
    )


def lines(run: Run) -> list[str]:
    """The output of a run that must have succeeded."""
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout.decode().splitlines()


def read_until(descriptor: int, wanted: bytes) -> bytes:
    seen = b""
    while wanted not in seen:
        assert select.select([descriptor], [], [], SECONDS)[0], seen
        data = os.read(descriptor, 4096)
        assert data, seen
        seen += data
    return seen


@dataclass
class Guest:
    """A launcher that is running, with a pipe for each of its streams."""

    launcher: "subprocess.Popen[bytes]"

    def expect(self, wanted: bytes) -> None:
        assert self.launcher.stdout
        try:
            read_until(self.launcher.stdout.fileno(), wanted)
        except AssertionError as error:
            self.launcher.kill()
            raise AssertionError(self.finish()) from error

    def send(self, line: bytes) -> None:
        assert self.launcher.stdin
        os.write(self.launcher.stdin.fileno(), line)

    def descendants(self) -> list[int]:
        """The id of each process that the launcher has started, and of theirs."""
        found = [self.launcher.pid]
        for pid in found:
            for task in Path(f"/proc/{pid}/task").iterdir():
                found += map(int, (task / "children").read_text().split())
        return found[1:]

    def children(self) -> tuple[int, int]:
        """A pidfd of QEMU, and one of the only device's process."""
        pid = self.launcher.pid
        listed = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        names = {Path(f"/proc/{child}/comm").read_text().strip(): int(child) for child in listed}
        device = names.pop("vnpu-device")
        (qemu,) = names.values()
        return os.pidfd_open(qemu), os.pidfd_open(device)

    def finish(self) -> Run:
        output, errors = self.launcher.communicate(timeout=SECONDS)
        return Run(self.launcher.args, self.launcher.returncode, output, errors)


@contextmanager
def started(
    folder: Path, options: str, script: str, *arguments: str | Path, through: Sequence[str] = ()
) -> Iterator[Guest]:
    """Runs a shell script in a guest, in `folder`, until the block ends."""
    pipe, words = subprocess.PIPE, [*through, *command(options, script, *arguments)]
    with subprocess.Popen(words, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe) as launcher:
        try:
            yield Guest(launcher)
        finally:
            launcher.kill()
