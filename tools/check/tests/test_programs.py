# SPDX-License-Identifier: MIT
"""In a guest: the checker follows each way to fill a buffer, and passes other people's programs."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1]


def check(*command, **variables):
    done = subprocess.run(
        ["vnpu", "check", "--json", "--", *command],
        capture_output=True,
        text=True,
        env=os.environ | variables,
        check=False,
    )
    report = json.loads(done.stdout)
    assert report["status"] == 0 and report["launches"] > 0, done.stderr
    return report


def test_each_way_to_fill_a_buffer_is_followed_to_the_word():
    report = check(sys.executable, HERE / "transfers.py")
    assert {it["kernel"]: (it["kind"], it["count"]) for it in report["findings"]} == {
        "written": ("uninitialised", 1),
        "filled": ("uninitialised", 2),
        "copied": ("uninitialised", 4),
        "copied_as_a_box": ("uninitialised", 8),
        "mapped": ("uninitialised", 5),
        "mapped_to_read": ("uninitialised", 64),
        "computed": ("uninitialised", 6),
        "sub_buffer": ("out-of-bounds", 3),
        "host_pointer": ("out-of-bounds", 7),
        "svm": ("out-of-bounds", 2),
        "freed_svm": ("use-after-free", 64),
    }
    assert [sentence.split("`")[1] for sentence in report["unchecked"]] == ["await", "after_a_wait"]


def test_pyopencl_has_only_the_race_that_is_in_its_scan():
    """One work-item reads what another has stored in a buffer, after a barrier for local memory."""
    tests = TOOLS / "opencl/tests/test_programs.py"
    chosen = ["-q", "-p", "no:cacheprovider", "-k", "reduction or scan or sort"]
    report = check(sys.executable, "-m", "pytest", *chosen, tests)
    assert report["findings"] and not report["unchecked"]
    for finding in report["findings"]:
        assert finding["detail"] == "the barrier between them lacks CLK_GLOBAL_MEM_FENCE"
        assert "psc_interval_results[psc_GID_0] =" in finding["at"]["source"]["text"]


def test_piglit_has_only_the_bugs_of_one_test():
    """It passes 8 bytes of local memory for two longs, and has all work-items store the result."""
    report = check(*json.loads(os.environ["PIGLIT"]))
    assert sorted((it["kernel"], it["kind"]) for it in report["findings"]) == [
        *[("simple_long", "out-of-bounds")] * 3,
        *[("simple_ulong", "out-of-bounds")] * 3,
        ("threads_long", "race"),
        ("threads_ulong", "race"),
    ]


def test_tinygrad_has_no_finding():
    report = check(sys.executable, TOOLS / "cuda/tests/train.py", DEV="CUDA:PTX", CACHELEVEL="0")
    assert (report["findings"], report["unchecked"]) == ([], [])
