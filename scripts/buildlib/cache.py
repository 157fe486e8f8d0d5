# SPDX-License-Identifier: MIT
"""The cache outside the checkout, and the running of the long steps that fill it.

An entry is a folder named after a digest of its recipe, so checkouts with different recipes
never disturb each other. It counts only once it has a stamp, which is written last, under a lock.
"""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | Path]

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(
    os.environ.get("VNPU_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vnpu"
).resolve()
TARGET = (CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target")).resolve()
JOBS = os.environ.get("VNPU_JOBS") or str(len(os.sched_getaffinity(0)))

# Descriptors of the locks held. Children inherit them, so that a build which survives this
# process keeps the next one out of its folder.
_held: list[int] = []


class Failure(Exception):
    """An error whose message says all that the user needs."""


class CommandFailure(Failure):
    """A logged command that ended with a status other than 0."""

    def __init__(self, title: str, status: int, log: Path) -> None:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-200:])
        super().__init__(f"{title} failed:\n{tail}\nThe whole log is {log}")
        self.status = status


def say(text: str) -> None:
    """Reports to standard error; standard output belongs to the user's command."""
    print(f"vnpu: {text}", file=sys.stderr, flush=True)


def output(command: Command) -> str:
    """Runs a short command and returns what it printed."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode:
        printed = (done.stdout + done.stderr).strip()
        raise Failure(f"{shlex.join(map(str, command))} failed:\n{printed}")
    return done.stdout.strip()


def significant_lines(path: Path) -> list[str]:
    """The lines of a list file, without comments and blanks."""
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [line for line in lines if line]


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Holds a lock that the kernel drops when its holders die."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process that is making {what}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        _held.append(lock.fileno())
        try:
            yield
        finally:
            _held.pop()


def run_logged(
    title: str,
    command: Command,
    log: Path,
    *,
    cwd: Path | None = None,
) -> None:
    """Runs a command into a log. Shows progress once it proves slow, and the log if it fails."""
    terminal = sys.stderr.isatty()
    start = time.monotonic()
    wait = 2.0
    with (
        log.open("w") as sink,
        subprocess.Popen(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            pass_fds=_held,
        ) as child,
    ):
        try:
            while True:
                try:
                    child.wait(wait)
                    break
                except subprocess.TimeoutExpired:
                    _show_progress(title, time.monotonic() - start, log, terminal)
                    wait = 0.5 if terminal else 30
        finally:
            child.terminate()
            if terminal:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if child.returncode:
        raise CommandFailure(title, child.returncode, log)


def _show_progress(title: str, seconds: float, log: Path, terminal: bool) -> None:
    last = log.read_text(errors="replace").rstrip().rpartition("\n")[2]
    text = f"{title} [{int(seconds) // 60}:{int(seconds) % 60:02}] {' '.join(last.split())}"
    if terminal:
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\x1b[K{f'vnpu: {text}'[:width]}", end="", file=sys.stderr, flush=True)
    else:
        say(text[:120])


def entry(
    name: str,
    what: str,
    recipe: Sequence[str],
    make: Callable[[Path], None],
    *,
    resumable: bool = False,
) -> Path:
    """Returns the entry for `recipe`, first calling `make` on its folder if it is not complete.

    `make` starts from an empty folder, unless it is `resumable` from any point.
    """
    digest = hashlib.sha256("\n".join(recipe).encode()).hexdigest()[:10]
    folder = CACHE / f"{name}-{digest}"
    stamp = folder / ".complete"
    if stamp.exists():
        return folder
    with locked(CACHE / "locks" / folder.name, what):
        if not stamp.exists():
            say(f"making {what} in {folder}")
            start = time.monotonic()
            if folder.exists() and not resumable:
                shutil.rmtree(folder)
            folder.mkdir(exist_ok=True)
            make(folder)
            stamp.touch()
            say(f"made {what} in {time.monotonic() - start:.0f} s")
    return folder
