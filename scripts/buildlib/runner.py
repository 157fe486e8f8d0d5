# SPDX-License-Identifier: MIT
"""Runs test suites one after another, and adds up their results."""

import fnmatch
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .cache import CHECKOUT, Command, CommandFailure, Failure, run_logged
from .results import Results

# Lines that only say that a test ran or passed.
ROUTINE = re.compile(r"^[# ]*(ok \d|RUN |OK )|\.\.\. ok$| PASSED\b")


@dataclass(frozen=True)
class Suite:
    """How to read a suite's output, and a function that builds it and returns its command."""

    parse: Callable[[str], Results]
    prepare: Callable[[], Command]


def select(names: Sequence[str], patterns: Sequence[str], what: str) -> list[str]:
    """The names that the patterns match, or all of them. `a` also matches `a-b`."""

    def matches(name: str, pattern: str) -> bool:
        return fnmatch.fnmatch(name, pattern) or name.startswith(f"{pattern}-")

    for pattern in patterns:
        if not any(matches(name, pattern) for name in names):
            raise Failure(f"there is no {what} {pattern}; there are: {' '.join(names)}")
    return [name for name in names if any(matches(name, pattern) for pattern in patterns or "*")]


def _run_one(name: str, suite: Suite, log: Path) -> Results:
    status = 0
    try:
        command = suite.prepare()
        try:
            run_logged(name, command, log, cwd=CHECKOUT)
        except CommandFailure as error:
            status = error.status
    except (Failure, OSError) as error:
        log.write_text(f"{error}\n")
        return Results(failed=["the suite could not be started"])
    return suite.parse(log.read_text(errors="replace")).conclude(status)


def run(suites: Mapping[str, Suite], patterns: Sequence[str], logs: Path) -> bool:
    """Runs the chosen suites, and says whether all passed."""
    logs.mkdir(parents=True, exist_ok=True)
    passed, failures = 0, []
    for name in select(list(suites), patterns, "suite"):
        log = logs / f"{name}.log"
        start = time.monotonic()
        results = _run_one(name, suites[name], log)
        if results.failed:
            lines = log.read_text(errors="replace").splitlines()
            # The reason for a failure may be anywhere among the passes.
            news = [line for line in lines if not ROUTINE.search(line)]
            print("\n".join(news[-150:]), f"The whole log is {log}", sep="\n")
        for test in results.skipped:
            print(f"  skipped: {test}")
        print(
            f"{'FAIL' if results.failed else 'ok':4} {name:24} {len(results.passed):5} ok"
            f" {len(results.failed):3} not ok {time.monotonic() - start:5.0f} s",
            flush=True,
        )
        passed += len(results.passed)
        failures += [f"{name}: {test}" for test in results.failed]
    for failure in failures:
        print(f"FAILED {failure}")
    print(f"{passed} passed, {len(failures)} failed")
    return not failures
