# SPDX-License-Identifier: MIT
"""Runs piglit's OpenCL tests on the device, and compares the results with PoCL's on the host."""

import fnmatch
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from . import opencl, tools
from .cache import CHECKOUT, TARGET, Command, Failure, run_logged, significant_lines
from .results import Results

LISTS = CHECKOUT / "tools/opencl/tests"
# Of the tests that PoCL passes and the device does not skip, the device must pass this share.
TARGET_SHARE = 0.95
SECONDS_EACH = "600"

Test = Sequence[str | Path]


def tests() -> dict[str, Test]:
    """Every test's name and command."""
    top = opencl.piglit()
    tester = top / "bin/cl-program-tester"
    programs = set(top.glob("bin/cl-*")) - {tester, *top.glob("bin/cl-interop-*")}
    found: dict[str, Test] = {path.name.removeprefix("cl-"): [path] for path in programs}
    for folder in [top / "tests/cl/program", top / "generated_tests/cl"]:
        for path in [*folder.rglob("*.cl"), *folder.rglob("*.program_test")]:
            found[str(path.relative_to(folder).with_suffix(""))] = [tester, path]
    return dict(sorted(found.items()))


def _chosen(patterns: Iterable[str]) -> dict[str, Test]:
    known = tests()
    chosen: dict[str, Test] = {}
    for pattern in patterns:
        names = fnmatch.filter(known, pattern)
        if not names:
            raise Failure(f"piglit has no test {pattern}")
        chosen |= {name: known[name] for name in names}
    return chosen


def known_failures() -> set[str]:
    """The tests that the manual lists as failing. Their causes are the indented lines."""
    lines = (LISTS / "piglit-failures.txt").read_text().splitlines()
    return {line for line in lines if line[:1].isalpha()}


def verdict(log: str) -> str:
    """What a test's output says: pass, skip, or anything else for a failure."""
    said = re.findall(r'^PIGLIT: \{"result": "(\w+)"', log, re.MULTILINE)
    return said[-1] if said else "crash"


def _line(test: Test) -> str:
    in_its_folder = ["env", "-C", opencl.piglit(), "timeout", SECONDS_EACH]
    return shlex.join(map(str, [*in_its_folder, *opencl.loader(), *test]))


def _run(
    title: str, chosen: Mapping[str, Test], logs: Path, wrap: Callable[[Command], Command]
) -> dict[str, str]:
    """Runs the tests that have no log yet, two at a time, and returns all the verdicts."""
    logs.mkdir(parents=True, exist_ok=True)
    paths = {name: logs / f"{name.replace('/', '@')}.log" for name in chosen}
    lines = [
        f"echo {name}; {_line(chosen[name])} >{file}.part 2>&1; mv {file}.part {file}"
        for name, path in paths.items()
        if not path.exists()
        for file in [shlex.quote(str(path))]
    ]
    if lines:
        halves = ["(\n:\n" + "\n".join(lines[start::2]) + "\n) &\n" for start in range(2)]
        (logs / "run.sh").write_text("".join(halves) + "wait\n")
        run_logged(title, wrap(["sh", logs / "run.sh"]), logs / "run.txt", cwd=logs)
    return {name: verdict(path.read_text(errors="replace")) for name, path in paths.items()}


def compare(patterns: Sequence[str]) -> bool:
    """Runs the chosen tests, or all, on both. PoCL's results are kept in the cache."""
    chosen, logs = _chosen(patterns or "*"), TARGET / "piglit"
    shutil.rmtree(logs, ignore_errors=True)
    guest = ["--strict", "--private-tmp", "--timeout", "14400", "--"]
    ours = _run("piglit on vnpu", chosen, logs, lambda command: tools.vm([*guest, *command]))
    tried = {name: chosen[name] for name in chosen if ours[name] != "skip"}
    theirs = _run("piglit on PoCL", tried, opencl.root().parent / "results", opencl.with_pocl)

    failed = {name for name in tried if ours[name] != "pass"}
    listed = known_failures() & set(chosen)
    for name in sorted(failed | listed):
        news = "" if name in failed & listed else "; piglit-failures.txt says otherwise"
        print(f"{name}: {ours[name]}, and on PoCL {theirs.get(name)}{news}")
    reference = {name for name in tried if theirs[name] == "pass"}
    matched = len(reference - failed)
    print(
        f"{len(tried) - len(failed)} passed, {len(failed)} failed, and {len(chosen) - len(tried)} "
        f"need features that the device lacks.\nOf the {len(reference)} others that PoCL passes, "
        f"the device passes {matched}. The logs are in {logs}"
    )
    return failed == listed and matched >= TARGET_SHARE * len(reference)


def quick(pattern: str = "*") -> Command:
    """A command for a guest, which runs those tests of piglit-quick.txt that match `pattern`."""
    chosen = _chosen(significant_lines(LISTS / "piglit-quick.txt"))
    names = fnmatch.filter(sorted(set(chosen) - known_failures()), pattern)
    lines = [f"echo '=== {name}'; {_line(chosen[name])} 2>&1" for name in names]
    return ["sh", "-c", "\n".join([*lines, "true"])]


def parse(text: str) -> Results:
    """Counts the results that `quick` prints. It holds no test that should be skipped."""
    results = Results()
    for section in re.split(r"^=== ", text, flags=re.MULTILINE)[1:]:
        outcome = results.passed if verdict(section) == "pass" else results.failed
        outcome.append(section.partition("\n")[0])
    return results
