# SPDX-License-Identifier: MIT
"""Debian's tests of CLBlast, which compare each OpenCL BLAS routine with the CPU's BLAS."""

import fnmatch
import functools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from . import host, toolchain, tools
from .cache import TARGET, Command, Failure, entry, run_logged
from .opencl import LIBRARIES
from .results import Results

PACKAGES = ["clblast-tests", "ocl-icd-libopencl1"]
PREFIX = "clblast_test_"
# The routines that `make test` runs.
QUICK = ["xamax", "xaxpy", "xdot", "xger"]
# In half precision, CLBlast's batched kernels read their scalars as floats from an array of halves.
KNOWN_FAILURES = {"HAXPYBATCHED", "HGEMMBATCHED"}


@functools.cache
def root() -> Path:
    """The root that holds the tests, made if need be."""

    def make(folder: Path) -> None:
        host.require_namespaces()
        options = [f"--include={','.join(PACKAGES)}"]
        toolchain.unpack(toolchain.SUITE, folder / "root", toolchain.keyring(), options)

    return entry("clblast", "CLBlast's tests", [toolchain.SUITE, *PACKAGES], make) / "root"


def command(patterns: Sequence[str] = QUICK) -> Command:
    """A command for a guest, which tests the chosen routines in every precision that they have."""
    known = sorted(path.name.removeprefix(PREFIX) for path in root().glob(f"usr/bin/{PREFIX}*"))
    libraries = root() / LIBRARIES
    loader = [
        f"{libraries}/ld-linux-x86-64.so.2",
        "--library-path",
        f"{libraries}:{libraries}/blas",
    ]
    lines = []
    for pattern in patterns:
        names = fnmatch.filter(known, pattern)
        if not names:
            raise Failure(f"CLBlast has no test {pattern}; it has {', '.join(known)}")
        for name in names:
            line = shlex.join([*loader, f"{root()}/usr/bin/{PREFIX}{name}", "-q"])
            lines.append(f'echo "=== {name}"; {line} 2>&1; echo "status $?"')
    return ["sh", "-c", "\n".join(lines)]


def parse(text: str) -> Results:
    """Counts each routine in each precision, such as SGEMM, as one test."""
    results = Results()
    for program in re.split(r"^=== ", re.sub(r"\x1b\[\d+m", "", text), flags=re.MULTILINE)[1:]:
        failures_before = len(results.failed)
        for section in program.split("Starting tests for the '")[1:]:
            passed = re.search(
                r" [1-9]\d* test\(s\) passed\s.*\s+0 test\(s\) failed", section, re.DOTALL
            )
            (results.passed if passed else results.failed).append(section.partition("'")[0])
        if len(results.failed) == failures_before and not re.search(
            r"^status 0\b", program, re.MULTILINE
        ):
            results.failed.append(program.split()[0])
    return results


def run(patterns: Sequence[str]) -> bool:
    """Runs the chosen tests, or all, and prints what failed."""
    log = TARGET / "clblast.log"
    guest = ["--machine", "uml", "--strict", "--private-tmp", "--timeout", "14400", "--"]
    run_logged("CLBlast's tests", tools.vm([*guest, *command(patterns or ["*"])]), log)
    results = parse(log.read_text(errors="replace")).conclude(0)
    for name in results.failed:
        print(f"{name} failed{', by a fault of CLBlast' if name in KNOWN_FAILURES else ''}")
    print(f"{len(results.passed)} passed, {len(results.failed)} failed. The log is {log}")
    return set(results.failed) <= KNOWN_FAILURES
