# SPDX-License-Identifier: MIT
"""In a guest, `vnpu check` names the kind and line of each bug, and passes its twin."""

import functools
import json
import subprocess
import sys

import corpus
import pytest

OPENCL, CUDA = corpus.in_language("cl"), corpus.in_language("cu")


def check(*command):
    """The report, and what the command printed."""
    done = subprocess.run(
        ["vnpu", "check", "--json", *command], capture_output=True, text=True, check=False
    )
    report = json.loads(done.stdout)
    assert done.returncode == (1 if report["findings"] else report["status"])
    assert not report["unchecked"]
    return report, done.stderr


@functools.cache
def opencl(has_bug):
    files = sorted({bug.file for bug in OPENCL})
    report, printed = check("--", sys.executable, "-B", corpus.__file__, str(has_bug), *files)
    assert report["status"] == 0, printed
    return report["findings"], printed.splitlines()


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    """A function that runs a CUDA kernel in a process of its own, since a fault is sticky."""
    folder = tmp_path_factory.mktemp("cuda")
    source = folder / "all.cu"
    includes = ["harness.cuh", *sorted({bug.file.name for bug in CUDA})]
    source.write_text(
        f"#define KERNELS {' '.join(f'X({bug.kernel})' for bug in CUDA)}\n"
        + "".join(f'#include "{name}"\n' for name in includes)
    )
    for has_bug in [0, 1]:
        options = [f"-DBUG={has_bug}", f"-I{corpus.FOLDER}", "-w"]
        subprocess.run(["vnpu", "nvcc", *options, source, "-o", folder / f"{has_bug}"], check=True)

    def run(bug, has_bug):
        # The harness leaves early after a failed launch, and then frees nothing.
        leaks = ["--leaks"] if not has_bug or "leak" in dict(bug.marks) else []
        return check(*leaks, "--", folder / f"{has_bug}", bug.kernel)[0]

    return run


def assert_marked(bug, findings, file_name):
    lines, named = bug.file.read_text().splitlines(), set()
    for finding in findings:
        sides = [finding["at"], *([finding["other"]] if finding["kind"] == "race" else [])]
        for source in (side and side["source"] for side in sides):
            named.add((finding["kind"], source and source["line"]))
            if source:
                assert source["file"].endswith(file_name)
                assert source["text"] == lines[source["line"] - 1].strip()
                assert finding["kernel"] == bug.kernel
    assert named == bug.marks, json.dumps(findings)


@pytest.mark.parametrize("bug", OPENCL, ids=str)
def test_opencl_bug(bug):
    assert_marked(bug, [it for it in opencl(1)[0] if it["kernel"] == bug.kernel], "program.cl")


@pytest.mark.parametrize("bug", OPENCL, ids=str)
def test_opencl_twin(bug):
    findings, completed = opencl(0)
    assert bug.kernel in completed
    assert not [it for it in findings if it["kernel"] == bug.kernel]


@pytest.mark.parametrize("bug", CUDA, ids=str)
def test_cuda_bug(bug, cuda):
    assert_marked(bug, cuda(bug, 1)["findings"], bug.file.name)


@pytest.mark.parametrize("bug", CUDA, ids=str)
def test_cuda_twin(bug, cuda):
    report = cuda(bug, 0)
    assert (report["findings"], report["status"]) == ([], 0)
