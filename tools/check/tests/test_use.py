# SPDX-License-Identifier: MIT
"""In a guest: the reports that the manual shows, and pytest's `--vnpu-check`."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[3]


def shown(page):
    """Each `$ vnpu check` of a page, and the lines that are indented under it."""
    pattern = r"^( *)\$ (vnpu check .*)\n((?:\n*\1(?![$`])\S.*\n|\1 .*\n)+)"
    found = re.findall(pattern, (CHECKOUT / page).read_text(), re.MULTILINE)
    return [pytest.param(it[1], textwrap.dedent(it[2]), id=f"{page}: {it[1]}") for it in found]


MANUAL, README = shown("Documentation/check.rst"), shown("README.md")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for source in (CHECKOUT / "examples/check").iterdir():
        (folder / source.name).symlink_to(source)
    subprocess.run("vnpu nvcc bugs.cu -o bugs", shell=True, cwd=folder, check=True)
    return folder


def test_the_manual_shows_each_kind_and_the_readme_one():
    refusal = subprocess.run(
        ["vnpu", "check", "--suppressions", "/dev/stdin", "--", "true"],
        input="none *",
        capture_output=True,
        text=True,
        check=False,
    )
    kinds = refusal.stderr.strip().split("there are: ")[1].split(", ")
    assert {re.match(r"[a-z-]+", it.values[1])[0] for it in MANUAL} >= set(kinds)
    assert README


@pytest.mark.parametrize(("command", "report"), MANUAL + README)
def test_a_report_is_as_shown(command, report, examples):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        command,
        shell=True,
        cwd=examples,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    # The manual leaves out what the runtime says of a failed launch, and most reports' last line.
    printed = re.sub(r"^vnpu: .*\n", "", done.stderr)
    assert f"{printed}\n".startswith(f"{report}\n")
    assert done.returncode == 1


CONFTEST = """
import numpy as np, pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
source = "kernel void fill(global int *x) { x[get_global_id(0)] = 1; }"
kernel = cl.Program(context, source + source.replace("fill", "known")).build().all_kernels()

def launch(threads, name="fill"):
    (chosen,) = [it for it in kernel if it.function_name == name]
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 32)
    chosen(cl.CommandQueue(context), (threads,), None, buffer).wait()
"""

TESTS = """
import pytest
from conftest import launch

@pytest.fixture
def buggy():
    launch(9)

def test_before(): launch(8)
def test_guilty(): launch(9)
def test_between(): launch(8)
def test_guilty_at_the_same_place(): launch(10)
def test_with_a_guilty_fixture(buggy): pass
def test_that_fails_anyway(): launch(11); assert 2 + 2 == 5
def test_suppressed(): launch(9, "known")
def test_after(): launch(8)
"""


def run_pytest(folder, *options):
    command = [sys.executable, "-B", "-m", "pytest", "-v", "-p", "vnpu.pytest_plugin", *options]
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT / "tools/python")}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


def test_pytest_fails_the_tests_that_caused_findings(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_it.py").write_text(TESTS)
    (tmp_path / "test_import.py").write_text("from conftest import launch\nlaunch(12)")
    (tmp_path / "known.txt").write_text("out-of-bounds known")
    options = ["--vnpu-check", "--vnpu-suppressions=known.txt", "--continue-on-collection-errors"]
    printed = run_pytest(tmp_path, *options).stdout
    assert dict(re.findall(r"^test_it.py::test_(\w+) (\w+)", printed, re.MULTILINE)) == {
        "before": "PASSED",
        "guilty": "FAILED",
        "between": "PASSED",
        "guilty_at_the_same_place": "FAILED",
        "with_a_guilty_fixture": "ERROR",
        "that_fails_anyway": "FAILED",
        "suppressed": "PASSED",
        "after": "PASSED",
    }, printed
    assert "ERROR collecting test_import.py" in printed
    counts = re.findall(r"^out-of-bounds in kernel fill, (\d+) time", printed, re.MULTILINE)
    assert sorted(counts) == ["1", "1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("option", "message"), [("race", "there is no check `race`"), ("leaks", "belongs to no test")]
)
def test_pytest_refuses_a_check_that_it_cannot_make(option, message, tmp_path):
    done = run_pytest(tmp_path, f"--vnpu-checks={option}")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr
