# SPDX-License-Identifier: MIT
"""The runner takes only what ran and passed for a pass, and our own linters find faults."""

from pathlib import Path

import pytest
from buildlib import igt, lint, results, runner
from buildlib.cache import Command, Failure

KSELFTEST = """\
TAP version 13
1..4
# selftests: vnpu: a_test
# ok 1 a.first
# ok 2 a.second # SKIP needs PCI
ok 1 selftests: vnpu: a_test
# not ok 1 b.first
# ok 2 b.second
not ok 2 selftests: vnpu: b_test # exit=1
# ok 1 c.first
not ok 3 selftests: vnpu: c_test # TIMEOUT 300 seconds
not ok 4 selftests: vnpu: d_test # exit=127
"""

KUNIT = """\
KTAP version 1
    # Subtest: vnpu_a
    ok 1 first
    not ok 2 second
not ok 1 vnpu_a
    ok 1 third
ok 1 vnpu_b
"""


def test_kselftest_counts_tests_and_programs_that_died() -> None:
    found = results.ktap(KSELFTEST)
    assert found.passed == ["a.first", "b.second", "c.first"]
    assert found.skipped == ["a.second # SKIP needs PCI"]
    assert [name.split(" #")[0].split()[-1] for name in found.failed] == [
        "b.first",
        "c_test",
        "d_test",
    ]


def test_kunit_counts_tests_and_not_suites() -> None:
    assert results.ktap(KUNIT) == results.Results(["first", "third"], ["second"])


def test_libtest_leaves_device_tests_to_the_guest() -> None:
    text = "test a ... ok\ntest b ... FAILED\ntest c ... ignored\n"
    text += "test d ... ignored, needs a device\n"
    assert results.libtest(text) == results.Results(["a"], ["b"], ["c"])


def test_igt_counts_subtests_by_program() -> None:
    log = "Program a\nSubtest x: SUCCESS (0s)\nProgram b\nSubtest x: CRASH (1s)\nSubtest y: SKIP\n"
    assert igt.parse(log) == results.Results(passed=["a x"], failed=["b x"], skipped=["b y"])


def test_pytest_counts_errors_once() -> None:
    text = "t.py::a[x y] PASSED [ 33%]\nt.py::b ERROR [ 66%]\nt.py::c SKIPPED (why) [100%]\n"
    text += "ERROR t.py::b - OSError\n"
    assert results.pytest(text) == results.Results(["t.py::a[x y]"], ["t.py::b"], ["t.py::c"])


def shell(script: str) -> runner.Suite:
    return runner.Suite(results.ktap, lambda: ["sh", "-c", script])


def unbuildable() -> Command:
    raise Failure("no compiler")


@pytest.mark.parametrize(
    ("suite", "last_line"),
    [
        (shell("echo ok 1 a; echo ok 2 b"), "3 passed, 0 failed"),
        (shell("echo ok 1 a; echo not ok 2 b"), "2 passed, 1 failed"),
        (shell("echo ok 1 a; exit 125"), "2 passed, 1 failed"),
        (shell("echo 'ok 1 a # SKIP'"), "1 passed, 1 failed"),
        (shell("true"), "1 passed, 1 failed"),
        (runner.Suite(results.ktap, unbuildable), "1 passed, 1 failed"),
        (runner.Suite(results.ktap, lambda: ["/no/such/program"]), "1 passed, 1 failed"),
    ],
)
def test_only_a_clean_suite_passes(
    suite: runner.Suite, last_line: str, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    passed = runner.run({"first": suite, "second": shell("echo ok 1 z")}, [], tmp_path)
    assert capsys.readouterr().out.splitlines()[-1] == last_line
    assert passed == last_line.endswith(" 0 failed")


def test_suites_are_chosen_by_name_or_family() -> None:
    names = ["vm", "selftests-soft", "selftests-pci"]
    assert runner.select(names, [], "suite") == names
    assert runner.select(names, ["selftests"], "suite") == names[1:]
    assert runner.select(names, ["*-pci", "vm"], "suite") == ["vm", "selftests-pci"]
    with pytest.raises(Failure, match="there is no suite self; there are: vm "):
        runner.select(names, ["vm", "self"], "suite")


def test_each_folder_has_its_licence() -> None:
    mit = "#!/bin/sh\n# SPDX-License-Identifier: MIT\n"
    assert not lint.licence_findings("tools/vm", mit)
    assert lint.licence_findings("tools/vm", "#!/bin/sh\n")
    assert lint.licence_findings("drivers/accel/vnpu/vm.rs", mit)
    assert lint.licence_findings("rust/hw/lib.rs", "// SPDX-License-Identifier: GPL-2.0\n")
    header = "/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */\n"
    assert not lint.licence_findings("uapi/vnpu_accel.h", header)


def test_unsafe_is_found_in_code_alone() -> None:
    text = '// unsafe\n#![forbid(unsafe_code)]\nf("//\n unsafe", \'"\'); unsafe { g("") }\n'
    assert lint.unsafe_findings("a.rs", text) == ["a.rs:4: unsafe in the driver"]


def test_a_call_that_can_panic_is_found() -> None:
    disassembly = (
        "0000 <vnpu::safe>:\n"
        "  5: R_X86_64_PLT32\tmutex_lock-0x4\n"
        "0010 <vnpu::careless>:\n"
        "  15: R_X86_64_PLT32\tcore::option::unwrap_failed-0x4\n"
    )
    found = lint.panic_findings(disassembly)
    assert found == ["vnpu::careless: can reach core::option::unwrap_failed"]
