# SPDX-License-Identifier: MIT
"""Times models in a guest on the PCI device, beside the CPU provider on one thread of the host.

The two sides take turns, as the host's speed drifts. Each model gives a line of JSON with the
medians. The guest runs this file too, and takes its orders on standard input.

MiniLM is also timed as a plain script runs it: in one loop, with ONNX Runtime's default options, on
a chip with the default settings, in a guest of 4 GiB that has just started.
"""

import collections
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import support

MODELS = ["minilm", "minilm-quantized", "minilm-fp16", "resnet50", "mobilenet"]
ROUNDS, RUNS = 7, 5
VM = [str(support.TARGET / "release/vnpu"), "vm"]


def feeds(name: str) -> support.Feeds:
    """128 tokens, or one image of 224 by 224."""
    if name.startswith("minilm"):
        return support.tokens(1, 128)
    return {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def milliseconds(
    session: ort.InferenceSession, inputs: support.Feeds, runs: int = RUNS
) -> list[float]:
    """Times a few runs, after one that warms the caches."""
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1000)
    return times[1:]


def guest() -> None:
    """Answers each line that names a model with a round of times."""
    support.register(support.PLUGIN)
    sessions = {}
    for line in sys.stdin:
        name, path, engines = json.loads(line)
        if (name, engines) not in sessions:
            sessions[name, engines] = support.on_device(Path(path), engines=str(engines))
        print(json.dumps(milliseconds(sessions[name, engines], feeds(name))), flush=True)


def plain_guest(path: str) -> None:
    """Prints the times of one long loop."""
    support.register(support.PLUGIN)
    options = ort.SessionOptions()
    options.add_provider_for_devices(support.devices()[:1], {})
    session = ort.InferenceSession(path, options, enable_fallback=False)
    print(json.dumps(milliseconds(session, feeds("minilm"), ROUNDS * RUNS)), flush=True)


def plain_host(path: Path, options: list[str]) -> None:
    """Compares that loop with one that follows it at once, while the host is about as fast."""
    session = support.on_cpu(path)
    command = [*VM, "--memory", "4G", *options]
    command += ["--", sys.executable, __file__, "--plain", str(path)]
    device = json.loads(subprocess.check_output(command))
    cpu = milliseconds(session, feeds("minilm"), ROUNDS * RUNS)
    device_ms, cpu_ms = (round(statistics.median(times), 2) for times in (device, cpu))
    print(json.dumps({"model": "minilm-plain", "device_ms": device_ms, "cpu_ms": cpu_ms}))


def host(names: list[str], options: list[str]) -> None:
    """Boots the guest with `options`, and compares each of the models."""
    import models

    paths = {name: models.path(name) for name in names}
    command = [*VM, "--set", "compute_engines=2", *options]
    command += ["--", sys.executable, __file__, "--guest"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as vm:
        assert vm.stdin and vm.stdout
        for name, path in paths.items():
            session = support.on_cpu(path)
            times: dict[str, list[float]] = collections.defaultdict(list)
            for _ in range(ROUNDS):
                for engines, key in enumerate(["device_ms", "two_engines_ms"], 1):
                    print(json.dumps([name, str(path), engines]), file=vm.stdin, flush=True)
                    times[key] += json.loads(vm.stdout.readline() or sys.exit("the guest failed"))
                times["cpu_ms"] += milliseconds(session, feeds(name))
            medians = {key: round(statistics.median(values), 2) for key, values in times.items()}
            print(json.dumps({"model": name, **medians}), flush=True)
    if vm.returncode:
        sys.exit(vm.returncode)
    if "minilm" in paths:
        plain_host(paths["minilm"], options)


if __name__ == "__main__":
    if sys.argv[1:] == ["--guest"]:
        guest()
    elif sys.argv[1:2] == ["--plain"]:
        plain_guest(sys.argv[2])
    else:
        # Arguments: the models' names, then "--" and options for `vnpu vm`.
        split = [*sys.argv, "--"].index("--")
        host(sys.argv[1:split] or MODELS, sys.argv[split + 1 :])
