# SPDX-License-Identifier: MIT
"""Runs test suites, two at a time where they can be, and adds up their results."""

import fnmatch
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from .cache import CHECKOUT, JOBS, Command, CommandFailure, Failure, run_logged
from .results import Results

# Lines that only say that a test ran or passed.
ROUTINE = re.compile(r"^[# ]*(ok \d|RUN |OK )|\.\.\. ok$| PASSED\b")


@dataclass(frozen=True)
class Suite:
    """How to read a suite's output, and a function that builds it and returns its command."""

    parse: Callable[[str], Results]
    prepare: Callable[[], Command]
    # It runs cargo, which may replace the programs that other suites are running.
    alone: bool = False


def select(names: Sequence[str], patterns: Sequence[str], what: str) -> list[str]:
    """The names that the patterns match, or all of them. `a` also matches `a-b`."""

    def matches(name: str, pattern: str) -> bool:
        return fnmatch.fnmatch(name, pattern) or name.startswith(f"{pattern}-")

    for pattern in patterns:
        if not any(matches(name, pattern) for name in names):
            raise Failure(f"there is no {what} {pattern}; there are: {' '.join(names)}")
    return [name for name in names if any(matches(name, pattern) for pattern in patterns or "*")]


Outcome = tuple[str, Results, float]


def _prepare(name: str, suite: Suite, log: Path) -> Callable[[], Outcome]:
    """Builds a suite, and returns a function that runs it."""
    try:
        command = suite.prepare()
    except (Failure, OSError) as error:
        log.write_text(f"{error}\n")
        return lambda: (name, Results(failed=["the suite could not be built"]), 0)

    def start() -> Outcome:
        began, status = time.monotonic(), 0
        try:
            run_logged(name, command, log, cwd=CHECKOUT)
        except CommandFailure as error:
            status = error.status
        except OSError as error:
            log.write_text(f"{error}\n")
            return name, Results(failed=["the suite could not be started"]), 0
        results = suite.parse(log.read_text(errors="replace")).conclude(status)
        return name, results, time.monotonic() - began

    return start


def _outcomes(suites: Mapping[str, Suite], logs: Path) -> Iterator[Outcome]:
    """Each suite's name, results and seconds, as it ends."""
    for name, suite in suites.items():
        if suite.alone:
            yield _prepare(name, suite, logs / f"{name}.log")()
    starts = [_prepare(n, s, logs / f"{n}.log") for n, s in suites.items() if not s.alone]
    pool = ThreadPoolExecutor(min(2, int(JOBS)))
    try:
        yield from (ended.result() for ended in as_completed(map(pool.submit, starts)))
    finally:
        # After an interrupt, no further suite may start.
        pool.shutdown(cancel_futures=True)


def run(suites: Mapping[str, Suite], patterns: Sequence[str], logs: Path) -> bool:
    """Runs the chosen suites, and says whether all passed."""
    logs.mkdir(parents=True, exist_ok=True)
    passed, failures = 0, []
    chosen = {name: suites[name] for name in select(list(suites), patterns, "suite")}
    for name, results, seconds in _outcomes(chosen, logs):
        log = logs / f"{name}.log"
        if results.failed:
            lines = log.read_text(errors="replace").splitlines()
            # The reason for a failure may be anywhere among the passes.
            news = [line for line in lines if not ROUTINE.search(line)]
            print("\n".join(news[-150:]), f"The whole log is {log}", sep="\n")
        for test in results.skipped:
            print(f"  skipped: {test}")
        print(
            f"{'FAIL' if results.failed else 'ok':4} {name:24} {len(results.passed):5} ok"
            f" {len(results.failed):3} not ok {seconds:5.0f} s",
            flush=True,
        )
        passed += len(results.passed)
        failures += [f"{name}: {test}" for test in results.failed]
    for failure in failures:
        print(f"FAILED {failure}")
    print(f"{passed} passed, {len(failures)} failed")
    return not failures
