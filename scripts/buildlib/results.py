# SPDX-License-Identifier: MIT
"""Reads test results out of what each kind of test program prints."""

import re
from dataclasses import dataclass, field

# The reason with which a Rust test asks to be run in a guest instead of on the host.
NEEDS_DEVICE = "needs a device"


@dataclass
class Results:
    """The names of tests, by outcome. A skipped test has not passed."""

    passed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def conclude(self, status: int) -> "Results":
        """Adds a failure for a suite that ended badly, or ran nothing, with no test to blame."""
        if not self.failed and status:
            self.failed.append(f"the suite ended with status {status}")
        elif not self.failed and not self.passed:
            self.failed.append("no test ran")
        return self


def ktap(text: str) -> Results:
    """Counts the innermost results of KTAP, nested by indentation or by kselftest's `# `."""
    results = Results()
    last_depth = failures_before = 0
    for prefix, verdict, name in re.findall(r"^([# ]*)(ok|not ok) \d+ ?(.*)", text, re.MULTILINE):
        sums_up = len(prefix) < last_depth
        explained = sums_up and len(results.failed) > failures_before
        if verdict == "not ok" and not explained:
            results.failed.append(name)
        elif verdict == "ok" and not sums_up:
            (results.skipped if "# SKIP" in name else results.passed).append(name)
        last_depth = len(prefix)
        if not prefix:
            failures_before = len(results.failed)
    return results


def libtest(text: str) -> Results:
    """Counts the results of Rust's test harness."""
    results = Results()
    for name, verdict in re.findall(r"^test (.+?) \.\.\. (.*)", text, re.MULTILINE):
        if verdict == "ok":
            results.passed.append(name)
        elif verdict == "FAILED":
            results.failed.append(name)
        elif verdict.startswith("ignored") and NEEDS_DEVICE not in verdict:
            results.skipped.append(name)
    return results


def pytest(text: str) -> Results:
    """Counts the results of `pytest --verbose`."""
    results = Results()
    outcomes = {
        "PASSED": results.passed,
        "FAILED": results.failed,
        "ERROR": results.failed,
        "SKIPPED": results.skipped,
        "XFAIL": results.skipped,
    }
    pattern = rf"^(\S*::.*?) ({'|'.join(outcomes)})\b"
    for name, verdict in re.findall(pattern, text, re.MULTILINE):
        outcomes[verdict].append(name)
    return results
