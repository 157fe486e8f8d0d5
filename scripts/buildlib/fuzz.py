# SPDX-License-Identifier: MIT
"""What `make fuzz`, `make sanitize` and `make miri` run. The first two share one build."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import host, runner
from .cache import CHECKOUT, TARGET, Command, Failure, run_logged, say

FOLDER = TARGET / "fuzz"
# Naming the target keeps the flags from build scripts and macros.
TRIPLE = "x86_64-unknown-linux-gnu"
FUZZER = FOLDER / TRIPLE / "release/vnpu-fuzz"

# The targets of tools/fuzz, each with the size of its longest input.
TARGETS = {
    "commands": 2048,
    "kernels": 2048,
    "page-tables": 1024,
    "vfio-user": 2048,
    "ptx": 4096,
    "bundles": 4096,
    "dumps": 8192,
    "checker": 4096,
    "opencl": 4096,
    "printf": 512,
    "onnx": 1024,
    "traces": 4096,
    "mixes": 1024,
    "journals": 4096,
}

# The crates that are also built into the module, and those whose tests run the model.
SANITIZED = ["vnpu-hw", "vnpu-math", "vnpu-model", "vnpu-sched", "vnpu-sim", "vnpu-device"]

COVERAGE = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"]
FLAGS = [
    "-Zsanitizer=address",
    "-Copt-level=2",
    "-Cdebug-assertions",
    "-Cpasses=sancov-module",
    *(f"-Cllvm-args=-sanitizer-coverage-{option}" for option in COVERAGE),
]


def _cargo(subcommand: str, *arguments: str) -> Command:
    """cargo for the instrumented build. A stable compiler has the sanitizer, behind a switch."""
    settings = ["RUSTC_BOOTSTRAP=1", f"RUSTFLAGS={' '.join(FLAGS)}"]
    options = ["--release", "--locked", f"--target={TRIPLE}", f"--target-dir={FOLDER}"]
    return ["env", *settings, host.cargo(), subcommand, *options, *arguments]


def _ptx_words() -> Path:
    """Writes a dictionary of the words that the compiler's source names."""
    sources = CHECKOUT / "tools/ptx/src"
    files = [sources / name for name in ("tokens.rs", "parse.rs", "syntax.rs")]
    files += (sources / "lower").glob("*.rs")
    text = "".join(file.read_text() for file in files)
    words = set(re.findall(r'"[\w.%]+"', text, re.ASCII))
    dictionary = FOLDER / "ptx.dict"
    dictionary.write_text("".join(f"{word}\n" for word in sorted(words)))
    return dictionary


def _fuzz(name: str, seconds: int) -> bool:
    """Runs one target on from its corpus, and prints its counts or its finding."""
    corpus, log = FOLDER / "corpus" / name, FOLDER / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    options = [
        f"-max_total_time={seconds}",
        f"-max_len={TARGETS[name]}",
        f"-artifact_prefix={FOLDER}/{name}-",
        "-timeout=60",
    ]
    if name in ("ptx", "checker"):
        options.append(f"-dict={_ptx_words()}")
    settings = {"VNPU_FUZZ_TARGET": name, "VNPU_FUZZ_SEEDS": str(corpus)}
    with log.open("w") as sink:
        command = [str(FUZZER), *options, str(corpus)]
        ended = subprocess.run(command, env=os.environ | settings, stderr=sink, check=False)
    text = log.read_text(errors="replace")
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)
    if ended.returncode == 0 and done:
        print(f"ok   {name:12} {int(done[1]):11,} inputs {int(done[2]):7,} edges", flush=True)
        return True
    print(f"FAIL {name:12} see {log}", flush=True)
    for finding in re.findall(r"Test unit written to (.*)", text):
        print(f"     to repeat: VNPU_FUZZ_TARGET={name} {FUZZER} {finding}", flush=True)
    return False


def run(patterns: Sequence[str], seconds: int) -> bool:
    """Runs each chosen target for `seconds`, and says whether none had a finding."""
    names = runner.select(list(TARGETS), patterns, "fuzz target")
    if seconds < 1:
        raise Failure("the time for each fuzz target must be at least 1 second")
    if not shutil.which("c++"):
        raise Failure("libFuzzer needs a C++ compiler. Install it once: sudo apt-get install g++")
    FOLDER.mkdir(parents=True, exist_ok=True)
    build = _cargo("build", "--package=vnpu-fuzz", "--features=libfuzzer")
    run_logged("building the fuzzer", build, FOLDER / "build.log", cwd=CHECKOUT)
    results = [_fuzz(name, seconds) for name in names]
    return all(results)


def sanitize() -> bool:
    """Runs the tests of the shared crates and of the device under AddressSanitizer."""
    say("building and running the tests under AddressSanitizer")
    packages = [f"--package={name}" for name in SANITIZED]
    command = _cargo("test", "--lib", "--tests", "--no-fail-fast", *packages)
    return subprocess.run(command, cwd=CHECKOUT, check=False).returncode == 0


def miri() -> bool:
    """Runs the model on its fuzz targets' seeds, which have every command, under Miri."""
    cargo: Command = [host.cargo(), "+nightly", "miri"]
    if subprocess.run([*cargo, "--version"], capture_output=True, check=False).returncode:
        raise Failure(
            "Miri is missing. Install it once:\n"
            "    rustup toolchain install nightly --component miri,rust-src"
        )
    # The host's clock. To track borrows of a chip's whole memory would take far too long.
    flags = "-Zmiri-disable-isolation -Zmiri-disable-stacked-borrows"
    # The module's own instruction set.
    settings = ["RUSTFLAGS=-Ctarget-feature=+avx2,+fma", f"MIRIFLAGS={flags}"]
    options = ["--locked", "--no-fail-fast", f"--target-dir={TARGET / 'miri'}"]
    tests = ["--package=vnpu-fuzz", "--test=seeds", "--", "commands", "kernels", "page_tables"]
    command = ["env", *settings, *cargo, "test", *options, *tests]
    return subprocess.run(command, cwd=CHECKOUT, check=False).returncode == 0
