# SPDX-License-Identifier: MIT
"""Times whole programs on User-Mode Linux, beside QEMU without KVM and beside the host.

It prints a line of JSON for each kind of work, with the medians of both sides, which take turns.
With `--serve` it does the work that each line of its input names, on the host or in the guest.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import bench
import support

VM = [str(support.TARGET / "release/vnpu"), "vm", "--private-tmp", "--timeout", "600", "--machine"]
F16 = ["--set", "precision=f16", "--"]

TEST = """
import numpy, onnxruntime

def test_it():
    assert numpy.ones(2).sum() == 2 and onnxruntime.get_available_providers()
"""

# Its arguments are the model, and where the session that is checked runs.
CHECK = """
import sys, support

model = sys.argv[1]
reference = support.on_cpu(model)
if sys.argv[2] == "device":
    support.register(support.PLUGIN)
checked = support.on_device(model) if sys.argv[2] == "device" else support.on_cpu(model)
feeds = support.tokens(1, 128)
for _ in range(60):
    support.assert_same(checked.run(None, feeds)[0], reference.run(None, feeds)[0], atol=1e-4)
"""


def seconds(command: Sequence[str], folder: Path | str) -> float:
    """How long a command takes from its start to its end."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    subprocess.run(command, cwd=folder, stdin=quiet, stdout=quiet, check=True)
    return time.perf_counter() - start


def python_loop() -> float:
    """Times work that is all in the interpreter."""
    start, total = time.perf_counter(), 0
    for number in range(3_000_000):
        total ^= number
    return time.perf_counter() - start


def serve(model: Path, place: str) -> None:
    """Answers each name of some work with its seconds. `place` is "device" or "cpu"."""
    sessions = {"cpu": support.on_cpu(model)}
    if place == "device":
        support.register(support.PLUGIN)
        sessions[place] = support.on_device(model)

    def run(where: str) -> float:
        return statistics.median(bench.milliseconds(sessions[where], bench.feeds("minilm"))) / 1000

    check = [sys.executable, "-c", CHECK, str(model), place]
    work: dict[str, Callable[[], float]] = {
        "loop": python_loop,
        "cpu": lambda: run("cpu"),
        "check": lambda: seconds(check, Path(__file__).parent),
        "chip": lambda: run(place),
        "f16": lambda: run(place),
    }
    for line in sys.stdin:
        print(work[line.strip()](), flush=True)


def compare(work: str, rounds: int, measure: Callable[[str, bool], float]) -> None:
    """Prints the medians of `measure`, which is told the work, and whether to use UML."""
    times = [(measure(work, True), measure(work, False)) for _ in range(rounds)]
    uml, other = (statistics.median(side) for side in zip(*times, strict=True))
    print(json.dumps({"work": work, "uml_s": uml, "other_s": other}), flush=True)


def beside_qemu() -> None:
    """Whole runs of `vnpu vm`."""
    os.environ["VNPU_ACCEL"] = "tcg"
    commands = {"true": ["true"], "pytest": [sys.executable, "-m", "pytest", "-q"]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(TEST)

        def measure(work: str, uml: bool) -> float:
            return seconds([*VM, "uml" if uml else "qemu", "--", *commands[work]], folder)

        for work in commands:
            compare(work, 3, measure)


def beside_the_host() -> None:
    """Work in a guest that is running."""
    import models

    server, pipe = (
        [sys.executable, __file__, "--serve", str(models.path("minilm"))],
        subprocess.PIPE,
    )
    with (
        subprocess.Popen([*VM, "uml", "--", *server, "device"], stdin=pipe, stdout=pipe) as guest,
        subprocess.Popen([*VM, "uml", *F16, *server, "device"], stdin=pipe, stdout=pipe) as f16,
        subprocess.Popen([*server, "cpu"], stdin=pipe, stdout=pipe) as host,
    ):

        def measure(work: str, uml: bool) -> float:
            side, other = (f16, guest) if work == "f16" else (guest, host)
            side = side if uml else other
            assert side.stdin and side.stdout
            os.write(side.stdin.fileno(), f"{work}\n".encode())
            return float(side.stdout.readline() or sys.exit(f"the work {work} failed"))

        for work, rounds in [("loop", 7), ("cpu", 7), ("check", 3), ("chip", 7), ("f16", 7)]:
            compare(work, rounds, measure)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(Path(sys.argv[2]), sys.argv[3])
    else:
        beside_qemu()
        beside_the_host()
