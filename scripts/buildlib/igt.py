# SPDX-License-Identifier: MIT
"""IGT's tests of DRM's syncobjs, as Debian has built them, run on the device's node."""

import functools
import re
from pathlib import Path

from . import host, toolchain
from .cache import Command, entry
from .results import Results

# The first of Debian's suites that packages IGT's tests.
SUITE = "forky"
PACKAGE = "igt-gpu-tools-tests"

# IGT looks only in /dev/dri, and for tracefs in debugfs.
SCRIPT = """
mkdir /dev/dri && ln /dev/accel/accel0 /dev/dri/card0 || exit
echo 'vnpu-expect: Automounting of tracing' > /dev/kmsg
libraries=$0/usr/lib/x86_64-linux-gnu
for test in "$0"/usr/libexec/igt-gpu-tools/syncobj_*; do
    echo "Program ${test##*/}"
    "$libraries"/ld-linux-x86-64.so.2 --library-path "$libraries" "$test" || status=1
done
exit "${status-0}"
"""


@functools.cache
def root() -> Path:
    """The root that holds the tests and their libraries, made if need be."""

    def make(folder: Path) -> None:
        host.require_namespaces()
        # Its index expires within a week, which a mirror can lag. Any signed one will do for tests.
        options = [f"--include={PACKAGE}", "--aptopt=Acquire::Check-Valid-Until false"]
        toolchain.unpack(SUITE, folder / "root", toolchain.keyring(), options)

    return entry("igt", "IGT's tests", [SUITE, PACKAGE], make) / "root"


def syncobj_tests() -> Command:
    """The command that runs them in a guest."""
    return ["sh", "-c", SCRIPT, root()]


def parse(text: str) -> Results:
    """Counts the subtests of each program."""
    results = Results()
    for program, log in re.findall(r"^Program (\w+)$(.*?)(?=^Program |\Z)", text, re.M | re.S):
        for name, verdict in re.findall(r"^Subtest (\S+): ([A-Z]+)", log, re.MULTILINE):
            kinds = {"SUCCESS": results.passed, "SKIP": results.skipped}
            kinds.get(verdict, results.failed).append(f"{program} {name}")
    return results
