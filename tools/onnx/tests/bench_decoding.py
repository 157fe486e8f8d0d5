# SPDX-License-Identifier: MIT
"""Times SmolLM2 on the soft chip of User-Mode Linux, beside the CPU provider on one host thread.

Both sides continue a prompt in turns of a few tokens. Each model gives a line of JSON with the
times to load, and the median times of a token at two lengths. `--serve` is one side.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import support

sys.path.insert(0, str(support.CHECKOUT / "examples"))

from chat import Decoder

# In the last, both sides round activations to 8 bits.
MODELS = [
    ("f32", "smollm2", "model.onnx"),
    ("4 bits, f32 sums", "smollm2-int4", "exact.onnx"),
    ("4 bits, as exported", "smollm2-int4", "model.onnx"),
]
LENGTHS = [64, 768]
ROUNDS, TOKENS = 7, 6


def serve(path: Path, place: str) -> None:
    """Prints the time to load, and then that of a token at each length that it reads."""
    start = time.perf_counter()
    if place == "device":
        support.register(support.PLUGIN)
    session = support.on_device(path) if place == "device" else support.on_cpu(path)
    decoder = Decoder(session, path.parent)
    # Weights are packed for their first use.
    decoder.step([1])
    print(time.perf_counter() - start, flush=True)
    for line in sys.stdin:
        while decoder.length < int(line):
            decoder.step(range(1000, 1064))
        times = []
        for _ in range(TOKENS):
            start = time.perf_counter()
            decoder.step([1000])
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


def ask(side: subprocess.Popen[bytes], length: int | None = None) -> float:
    """The next time from a side."""
    assert side.stdin and side.stdout
    if length:
        os.write(side.stdin.fileno(), f"{length}\n".encode())
    return float(side.stdout.readline() or sys.exit("a side has failed"))


def compare(label: str, name: str, file: str) -> None:
    """Prints the line for one model."""
    build = [str(support.CHECKOUT / "scripts/build.py"), "model", name]
    folder = subprocess.check_output(build, text=True).rstrip("\n")
    server, pipe = [sys.executable, __file__, "--serve", f"{folder}/{file}"], subprocess.PIPE
    vm = [str(support.TARGET / "release/vnpu"), "vm", "--machine", "uml", "--timeout", "900"]
    vm += ["--memory", "4096", "--"]
    with subprocess.Popen([*server, "cpu"], stdin=pipe, stdout=pipe) as host:
        load = [ask(host)]
        with subprocess.Popen([*vm, *server, "device"], stdin=pipe, stdout=pipe) as guest:
            load.insert(0, ask(guest))
            tokens = []
            for length in LENGTHS:
                times = [(ask(guest, length), ask(host, length)) for _ in range(ROUNDS)]
                tokens.append([length, *map(statistics.median, zip(*times, strict=True))])
    print(json.dumps({"model": label, "load_s": load, "token_s": tokens}), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(Path(sys.argv[2]), sys.argv[3])
    else:
        for item in MODELS:
            compare(*item)
