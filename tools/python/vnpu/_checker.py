# SPDX-License-Identifier: MIT
"""pytest's `--vnpu-check`: fails each test during which the kernel checker found a bug."""

import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from ._files import program


class Checker:
    """Switches the checker on for this process and its children, and follows its journal."""

    def __init__(self, checks: str | None, suppressions: Sequence[str]) -> None:
        # Tests may change the working directory.
        self._options = [f"--suppressions={Path(it).resolve()}" for it in suppressions]
        if checks is not None:
            if "leaks" in checks:
                raise pytest.UsageError(
                    "a leak belongs to no test; run `vnpu check --leaks -- pytest` to find leaks"
                )
            self._options.append(f"--checks={checks}")
        trial = self._run(b"")
        if trial.returncode:
            raise pytest.UsageError(trial.stderr.decode(errors="replace").strip())

        descriptor, self._path = tempfile.mkstemp(prefix="vnpu-check-")
        self._journal = os.fdopen(descriptor, "rb")
        # The end of the journal, if a process was in the middle of writing it.
        self._partial = b""
        self._environment = pytest.MonkeyPatch()
        self._environment.setenv("VNPU_CHECK", self._path)
        if checks is None:
            self._environment.delenv("VNPU_CHECKS", raising=False)
        else:
            self._environment.setenv("VNPU_CHECKS", checks)

    def close(self) -> None:
        self._environment.undo()
        self._journal.close()
        os.unlink(self._path)

    def _run(self, journal: bytes) -> subprocess.CompletedProcess[bytes]:
        command = [str(program()), "check", "--journal", *self._options]
        return subprocess.run(command, input=journal, capture_output=True, check=False)

    def _new_findings(self) -> str:
        """The report on what has been found since the last call, or nothing."""
        lines, _, self._partial = (self._partial + self._journal.read()).rpartition(b"\n")
        # Most tests add nothing but a line for each launch, and need no report.
        notable = {line for line in lines.split(b"\n") if line not in (b"", b'"Launched"')}
        for line in notable:
            if line.startswith(b'{"Unchecked"'):
                warnings.warn(f"vnpu check: {json.loads(line)['Unchecked']}", stacklevel=1)
        if not notable:
            return ""
        done = self._run(lines)
        return done.stderr.decode(errors="replace").strip() if done.returncode else ""

    def _watch(self, item: pytest.Item, phase: str) -> Generator[None, None, None]:
        try:
            yield
        except pytest.skip.Exception:
            self._fail_on_findings()
            raise
        except BaseException:
            # The bug is likely to be why the test failed, so both are shown.
            item.add_report_section(phase, "vnpu check", self._new_findings())
            raise
        self._fail_on_findings()

    def _fail_on_findings(self) -> None:
        if report := self._new_findings():
            pytest.fail(report, pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        return (yield from self._watch(item, "setup"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        return (yield from self._watch(item, "call"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        return (yield from self._watch(item, "teardown"))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Blames a module for the kernels that it runs as it is imported."""
        report = yield
        if not report.failed and (findings := self._new_findings()):
            report.outcome, report.longrepr = "failed", findings
        return report
