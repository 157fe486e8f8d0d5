# SPDX-License-Identifier: MIT
"""`vnpu sweep`, in a guest: on the example's two programs, and on vnpu's own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

CHECKOUT = Path(__file__).resolve().parents[3]
RELEASE = CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
FRAGILE, MENDED = RELEASE / "fragile", RELEASE / "mended"
FAULTS = {
    "hang",
    "page-fault",
    "device-error",
    "no-memory",
    "fail-resume",
    "unplug",
    "wedge",
    "ecc",
}

OPENCL_PROGRAM = """
import numpy as np, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices())
queue = cl.CommandQueue(context)
source = "kernel void square(global int *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }"
numbers = np.arange(1000, dtype=np.int32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, numbers.nbytes)
cl.enqueue_copy(queue, buffer, numbers)
cl.Program(context, source).build().square(queue, numbers.shape, None, buffer)
cl.enqueue_copy(queue, numbers, buffer)
print(numbers.sum())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    Path("/dev/kmsg").write_text("<4>vnpu-expect: wedged\n")
    monkeypatch.chdir(tmp_path)


def vnpu(*arguments):
    return subprocess.run(["vnpu", *arguments], capture_output=True, text=True, check=False)


def sweep(*arguments):
    """The runs of a sweep, whose status must say whether there is a finding among them."""
    done = vnpu("sweep", "--json", *arguments)
    assert done.stdout, done.stderr
    runs = json.loads(done.stdout)["runs"]
    assert done.returncode == any(run["class"] in {"wrong", "crashed", "stuck"} for run in runs)
    return runs


def faults_of(runs, *classes):
    return {run["fault"] for run in runs if run["class"] in classes}


def assert_copes(runs, faults=FAULTS):
    assert not [run for run in runs if run["class"] in {"wrong", "crashed", "stuck"}]
    assert faults_of(runs, "recovered", "reported") >= faults


def assert_restored():
    (device,) = json.loads(vnpu("info", "--json").stdout)
    assert (device["state"] != "wedged", device["statistics"]["retired_pages"]) == (True, 0)
    assert vnpu("inject", "--list").stdout == ""
    return device


def test_the_mended_example_passes():
    vnpu("inject", "--timeout-ms", "12345")
    control = Path("/sys/class/accel/accel0/device/power/control")
    control.write_text("on")
    runs = sweep("--", MENDED)
    assert control.read_text() == "on\n"
    control.write_text("auto")
    assert_copes(runs)
    assert faults_of(runs, "recovered") >= {"hang", "page-fault", "no-memory", "ecc"}
    assert not faults_of(runs, "recovered") & {"unplug", "wedge", "fail-resume"}
    assert assert_restored()["limits"]["timeout_ms"] == 12345


@pytest.mark.parametrize(
    ("fault", "at", "class_", "detail"),
    [
        ("page-fault", "1", "stuck", "it had not ended after 3.0 s"),
        ("hang", "2", "wrong", "is `[1.0, 2.0, 3.0, 4.0]`, not `[1.0, 4.0, 9.0, 16.0]`"),
        ("unplug", "2", "crashed", "it died of SIGSEGV"),
    ],
)
def test_each_seeded_bug_is_found_and_can_be_repeated(fault, at, class_, detail):
    deadline = ["--deadline", "3"] * (class_ == "stuck")
    runs = sweep("--faults", fault, *deadline, "--junit", "out.xml", "--", FRAGILE)
    (run,) = (run for run in runs if run["position"] == int(at))
    assert run["class"] == class_
    assert detail in run["detail"]
    failure = ElementTree.parse("out.xml").find(f"*[@name='{fault} at job {at}']/failure")
    assert (failure.get("message"), failure.text) == (run["detail"], run["repeat"])

    again = subprocess.run(["sh", "-c", run["repeat"]], capture_output=True, text=True, check=False)
    assert again.returncode == 1
    assert f"{class_.upper():10} {fault} at job {at}: " in again.stdout
    assert_restored()


def test_what_was_not_tried_is_listed():
    (beyond,) = sweep("--faults", "hang", "--at", "99", "--", MENDED)
    assert (beyond["class"], beyond["detail"]) == ("not-tried", "the fault never struck")
    late = sweep("--budget", "0.000001", "--", MENDED)
    assert {(run["class"], run["detail"]) for run in late} == {("not-tried", "the budget ran out")}
    assert_restored()


def test_a_finding_counts_though_its_fault_never_struck():
    script = "$0; echo >> runs; test $(wc -l < runs) -le 2 || kill -ABRT $$"
    (run,) = sweep("--faults", "hang", "--at", "99", "--", "sh", "-c", script, MENDED)
    assert (run["class"], run["detail"]) == (
        "crashed",
        "the fault never struck, and it died of SIGABRT",
    )


@pytest.mark.parametrize("command", ["sweep --faults hang --at 99", "trace -o trace"])
def test_under_nohup_a_hangup_ends_nothing(command):
    script = "kill -HUP $PPID $$; exec $0"
    words = ["nohup", "vnpu", *command.split(), "--", "sh", "-c", script, MENDED]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_output_that_varies_needs_a_check():
    varying = ["--faults", "device-error", "--at", "2", "--", "sh", "-c", 'echo "$$ <&>"; $0']
    assert "two runs with no fault differ: line 1" in vnpu("sweep", *varying, MENDED).stderr
    check = ["--check", "grep -q '16.0'"]
    assert sweep(*check, *varying, MENDED)[0]["class"] == "recovered"
    (run,) = sweep(*check, "--junit", "out.xml", *varying, FRAGILE)
    assert run["class"] == "wrong"
    assert ElementTree.parse("out.xml").find("*/failure").text == run["repeat"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "true"], "the command has not used"),
        (["--", "sh", "-c", "echo no >&2; exit 3"], "the command ended with status 3, after: no"),
        (["--", "/no/such"], "cannot run /no/such"),
        (["--check", "false", "--", MENDED], "even with no fault, the command's output fails"),
        (["--junit", "/no/such.xml", "--", MENDED], "cannot write /no/such.xml"),
    ],
)
def test_a_sweep_that_cannot_start_says_why(arguments, message):
    done = vnpu("sweep", *arguments)
    assert done.returncode == 1
    assert message in done.stderr
    assert_restored()


def test_an_interrupted_sweep_restores_the_device():
    os.mkfifo("failed")
    script = "$0 || { echo $$ > failed; exec sleep 1000; }"
    command = ["vnpu", "sweep", "--faults", "wedge", "--", "sh", "-c", script, MENDED]
    with subprocess.Popen(command) as running:
        sleeper = int(Path("failed").read_text())
        running.send_signal(signal.SIGINT)
    assert running.returncode == 1
    assert not Path(f"/proc/{sleeper}").exists()
    assert_restored()


def test_our_own_demo():
    check = "test $(grep -c -e 'every sum is 2.000000' -e 'match the CPU') = 2"
    assert_copes(sweep("--check", check, "--", "vnpu", "demo"), FAULTS - {"ecc"})


def test_our_own_model_runner():
    sys.path.insert(0, str(CHECKOUT / "tools/onnx/tests"))
    import numpy as np
    from graphs import Graph

    graph, weights = Graph(), np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    y = graph.op("Relu", graph.op("MatMul", graph.input("x", np.float32, [2, 64]), weights))
    Path("model.onnx").write_bytes(graph.model(y=y))
    np.save("x.npy", weights[:2])
    script = "rm -f y.npy; vnpu run model.onnx x.npy && cksum y.npy"
    assert_copes(sweep("--samples", os.environ.get("VNPU_SAMPLES", "0"), "--", "sh", "-c", script))


def test_our_own_opencl():
    samples = os.environ.get("VNPU_SAMPLES", "0")
    runs = sweep("--samples", samples, "--", sys.executable, "-c", OPENCL_PROGRAM)
    assert_copes(runs, FAULTS - {"ecc"})
