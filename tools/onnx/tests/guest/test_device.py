# SPDX-License-Identifier: MIT
"""The real path: ONNX Runtime, the plug-in, libvnpu, the driver and the device.

These run in a guest, after prepare_guest.py has run on the host.
"""

import gc
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import pytest
import support
import vnpu as package
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

MINILM = support.PREPARED / "minilm"
DOUBLE = support.PREPARED / "double.onnx"
X = np.arange(128, dtype=np.float32).reshape(2, 64)


def vnpu(*arguments: str | Path) -> str:
    """Runs the `vnpu` command."""
    return subprocess.check_output(["vnpu", *arguments], text=True)


def counters() -> Any:
    """The device's statistics."""
    return json.loads(vnpu("info", "--json"))[0]["statistics"]


def bytes_in_use() -> int:
    """The size of all the device's buffers."""
    return sum(it["used"] for it in json.loads(vnpu("info", "--json"))[0]["memory"].values())


def inject(fault: str) -> None:
    """Arms a fault for this process's jobs."""
    (file,) = Path("/sys/kernel/debug/accel").glob("*/inject")
    file.write_text(f"{fault} pid={os.getpid()}")


def careless_session() -> ort.InferenceSession:
    """A session with ONNX Runtime's defaults, under which Python falls back to the CPU."""
    options = ort.SessionOptions()
    options.add_provider_for_devices(support.devices(), {})
    return ort.InferenceSession(DOUBLE, options)


def assert_works(session: ort.InferenceSession) -> None:
    """Checks that a session of `DOUBLE` gives the right result, from the device."""
    before = counters()["jobs_completed"]
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], 2 * X)
    assert counters()["jobs_completed"] > before


@pytest.fixture(scope="module", autouse=True)
def plugin() -> None:
    """Loads the plug-in once."""
    support.register(Path(vnpu("path", "onnxruntime").rstrip("\n")))


def test_the_device_is_listed_as_an_npu() -> None:
    (device,) = support.devices()
    assert device.device.type == ort.OrtHardwareDeviceType.NPU
    assert device.ep_metadata["node"] == "/dev/accel/accel0"
    # Only the entry from ONNX Runtime's own search of the machine has this.
    assert device.device.metadata["accel_idx"] == "0"


def test_minilm_at_any_batch_and_length() -> None:
    session = support.on_device(MINILM / "onnx/model.onnx")
    cpu, model = (np.load(support.PREPARED / f"{name}.npz") for name in ["cpu", "model"])
    for index, key in enumerate(cpu.files):
        before = counters()
        (result,) = session.run(None, support.tokens(*cpu[key].shape[:2]))
        after = counters()
        support.assert_same(result, cpu[key], 0, 1e-4)
        np.testing.assert_array_equal(result, model[key])
        assert after["compute_ns"] > before["compute_ns"]
        # Only the first run has weights to pack.
        assert index == 0 or 1 <= after["jobs_completed"] - before["jobs_completed"] <= 3


def test_threads_get_their_solo_results() -> None:
    sessions = [support.on_device(DOUBLE) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: sessions[i % 2].run(None, {"x": X + i})[0], range(100))
        for i, result in enumerate(results):
            np.testing.assert_array_equal(result, 2 * (X + i))


def test_a_bound_cache_grows_on_the_device() -> None:
    session = support.on_device(support.PREPARED / "decoder.onnx")
    rows = np.sin(np.arange(640, dtype=np.float32)).reshape(10, 64) / 4
    cache = ort.OrtValue.ortvalue_from_shape_and_type([1, 64], np.float32, "npu")
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(rows[:1])], [cache])
    for step in range(1, len(rows)):
        binding = session.io_binding()
        binding.bind_cpu_input("x", rows[step : step + 1])
        binding.bind_ortvalue_input("past", cache)
        binding.bind_output("y")
        binding.bind_output("present", "npu")
        session.run_with_iobinding(binding)
        y, cache = binding.get_outputs()
        assert cache.device_name() == "npu"
        weights = np.exp(rows[: step + 1] @ rows[step])
        support.assert_same(y.numpy()[0], weights @ rows[: step + 1] / weights.sum())
    np.testing.assert_array_equal(cache.numpy(), rows)


def test_memory_stays_flat() -> None:
    # There are more shapes than a session keeps plans for.
    session, inputs = support.on_device(DOUBLE), [np.resize(X, (n, 64)) for n in range(2, 72)]

    def use_after(rounds: int) -> tuple[int, int, int]:
        """The bytes of the device's buffers and of the process, and the open files."""
        for x in inputs * rounds:
            for _ in range(3):
                session.run(None, {"x": x})
        buffers = bytes_in_use()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return buffers, pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd"))

    gc.collect()
    # The warm-up records enough lists to fill libvnpu's first chunk. Two then take turns.
    before, after = use_after(4), use_after(2)
    assert 0 < after[0] <= before[0] and after[2] == before[2]
    assert after[1] - before[1] < 256 << 10


def test_vnpu_run(tmp_path: Path, capfd: pytest.CaptureFixture[str]) -> None:
    np.save(tmp_path / "x.npy", np.asfortranarray(X, ">f8"))
    before = counters()["jobs_completed"]
    printed = vnpu("run", DOUBLE, tmp_path / "x.npy", "--no-cpu", "-o", tmp_path)
    assert printed == f"y: float32[2, 64] -> {tmp_path}/y.npy\n"
    assert capfd.readouterr().err == ""
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * X)
    assert counters()["jobs_completed"] > before


def test_the_similarity_example() -> None:
    sentences = ["A cat sleeps on the sofa.", "Interest rates rose.", "A kitten naps on a couch."]
    example = [sys.executable, str(support.CHECKOUT / "examples/similarity.py"), "--model"]
    lines = subprocess.check_output([*example, MINILM, *sentences], text=True).splitlines()
    scores = [float(line.split()[0]) for line in lines]
    assert lines[0].endswith(f"{sentences[0]}  |  {sentences[2]}")
    assert len(scores) == 3 and scores[0] > 0.6 > 0.2 > scores[1]


def test_a_failed_job_is_an_error_and_the_session_goes_on() -> None:
    session = careless_session()
    assert_works(session)
    inject("page-fault")
    with pytest.raises(Fail, match=r'vnpu: \w+ "\w+": job \d+ failed: it read an unmapped address'):
        session.run(None, {"x": X})
    assert_works(session)


def test_any_buffer_may_be_refused(vnpu_device: package.Device) -> None:
    for nth in itertools.count(1):
        # With no session left, the plug-in has no spare buffers either.
        session = None
        gc.collect()
        vnpu_device.inject("no-memory", nth=nth, count=100, pid=os.getpid())
        try:
            session = support.on_device(DOUBLE)
            (y,) = session.run(None, {"x": X})
        except Fail as error:
            assert "vnpu: " in str(error) and "memory" in str(error)
        else:
            np.testing.assert_array_equal(y, 2 * X)
            break
        finally:
            vnpu_device.clear_faults()
        assert_works(session or support.on_device(DOUBLE))
    # The weights, their packed form, the commands, the input and the output, at the least.
    assert nth > 5


def test_the_fixture_passes_on_each_option(vnpu_inject: Callable[..., None]) -> None:
    session = careless_session()
    assert_works(session)
    vnpu_inject("fail-ioctl", call="submit", nth=2, errno="EMLINK", stall_ms=300)
    assert_works(session)
    start = time.monotonic()
    with pytest.raises(Fail, match="Too many links"):
        session.run(None, {"x": X})
    assert time.monotonic() - start >= 0.3

    vnpu_inject("ecc")
    assert_works(session)
    vnpu_inject("ecc", uncorrectable=True)
    with pytest.raises(Fail, match="uncorrectable"):
        session.run(None, {"x": X})
    assert_works(careless_session())


def test_packed_weights_are_held_once() -> None:
    gc.collect()
    before = bytes_in_use()
    session = support.on_device(MINILM / "onnx/model.onnx")
    session.run(None, support.tokens(1, 8))
    # Nearly half of the file is factors of products.
    assert bytes_in_use() - before < 1.25 * (MINILM / "onnx/model.onnx").stat().st_size


def test_device_loss_is_an_error_and_a_new_device_works() -> None:
    session = careless_session()
    assert_works(session)
    vnpu("vm-control", "unplug")
    try:
        # The second input needs new memory, and so fails at another step.
        for x in [X, np.tile(X, (5000, 1))]:
            with pytest.raises(Fail, match="vnpu: the device is gone"):
                session.run(None, {"x": x})
        with pytest.raises(Fail, match="vnpu: cannot open /dev/accel/accel0"):
            careless_session()
    finally:
        del session
        vnpu("vm-control", "plug")
    assert_works(careless_session())


def on_npu(array: support.Array) -> ort.OrtValue:
    """A copy of `array` in the device's memory."""
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type, "npu")
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
    return value


def run_bound(session: ort.InferenceSession, x: ort.OrtValue) -> ort.OrtValue:
    """Runs a session of `DOUBLE`, and leaves its result on the device."""
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", "npu")
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]


def test_a_plugged_device_is_found_again_under_another_name(
    vnpu_device: package.Device,
    vnpu_inject: Callable[..., None],
    vnpu_counters: Callable[[], dict[str, int]],
) -> None:
    old, node = package.session(DOUBLE), vnpu_device.node
    stale = run_bound(old, on_npu(X))
    vnpu("vm-control", "unplug")
    try:
        with pytest.raises(Exception, match="vnpu: the device is gone"):
            stale.numpy()
    finally:
        vnpu("vm-control", "plug")
    assert vnpu_device.node != node

    fresh = on_npu(X)
    new = package.session(DOUBLE, device=vnpu_device)
    np.testing.assert_array_equal(run_bound(new, fresh).numpy(), 2 * X)
    assert_works(careless_session())
    for session, x in [(old, fresh), (old, stale), (new, stale)]:
        with pytest.raises(Exception, match="vnpu: the device is gone"):
            run_bound(session, x)
    vnpu_inject("page-fault")
    with pytest.raises(Fail, match="an unmapped address"):
        new.run(None, {"x": X})
    assert vnpu_counters()["jobs_failed"] == 1


def test_hangs_shut_out_only_their_own_session(vnpu_inject: Callable[..., None]) -> None:
    sick, healthy = careless_session(), careless_session()
    kept = run_bound(sick, run_bound(healthy, on_npu(X)))
    vnpu_inject("hang", count=3, timeout_ms=200)
    for _ in range(3):
        with pytest.raises(Fail, match="timed out"):
            sick.run(None, {"x": X})
    with pytest.raises(Fail, match="shut out"):
        sick.run(None, {"x": X})
    vnpu("inject", "--timeout-ms=10000")
    np.testing.assert_array_equal(run_bound(healthy, kept).numpy(), 8 * X)


def test_terminate_ends_a_hung_run_and_one_that_waits_for_its_turn(
    vnpu_device: package.Device,
    vnpu_inject: Callable[..., None],
    vnpu_counters: Callable[[], dict[str, int]],
) -> None:
    session, first, second = careless_session(), ort.RunOptions(), ort.RunOptions()
    assert_works(session)
    vnpu_inject("hang", timeout_ms=60_000)
    with ThreadPoolExecutor(2) as pool:
        hung = pool.submit(session.run, None, {"x": X}, first)
        deadline = time.monotonic() + 60
        while vnpu_device.pending_faults():
            assert time.monotonic() < deadline
        waiting = pool.submit(session.run, None, {"x": X}, second)
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        second.terminate = True
        # If it has not yet reached the device's kernel, ONNX Runtime ends it in like words.
        with pytest.raises(Fail, match="terminate flag"):
            waiting.result()
        assert not hung.done()
        first.terminate = True
        with pytest.raises(Fail, match="vnpu: the run was ended by its terminate flag"):
            hung.result()
    assert_works(session)
    assert vnpu_counters()["hangs"] == 0


def test_a_session_names_the_nodes_that_it_refuses(tmp_path: Path) -> None:
    model, report = support.PREPARED / "determinant.onnx", tmp_path / "report"
    refusal = r"allow_cpu=True.*:\n  Det det\d+: the operator is not supported$"
    with pytest.raises(Fail, match=refusal):
        package.session(model)
    report.write_text("Older\tnode\treason\n")
    with pytest.raises(Fail, match=refusal):
        package.session(model, report=report)
    assert "Det\t" in report.read_text()


def test_a_session_takes_an_if_whose_branches_are_on_the_device() -> None:
    model = support.PREPARED / "branches.onnx"
    session = package.session(model)
    for condition, expected in [(True, X), (False, -X)]:
        (y,) = session.run(None, {"x": X, "condition": np.array(condition)})
        np.testing.assert_array_equal(y, expected)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Fail, match=r"CPU:\n  Neg [^\n]*$"):
        patch.setenv("VNPU_REFUSE", "Neg")
        package.session(model)


def test_a_test_that_leaves_the_device_idle_can_be_failed(tmp_path: Path) -> None:
    busy = f"import vnpu\ndef test_busy(vnpu_used): vnpu.session({str(DOUBLE)!r})\n"
    (tmp_path / "test_it.py").write_text(f"{busy}def test_idle(vnpu_used): pass\n")
    command = [sys.executable, "-m", "pytest", "-p", "vnpu.pytest_plugin", str(tmp_path)]
    search = {"PYTHONPATH": str(support.CHECKOUT / "tools/python")}
    done = subprocess.run(
        command, env=os.environ | search, capture_output=True, text=True, check=False
    )
    assert "the test did no work on the device" in done.stdout
    assert "::test_idle" in done.stdout
    assert "2 passed, 1 error" in done.stdout


@pytest.fixture(scope="module")
def reload() -> Iterator[Callable[[str], None]]:
    """Replaces the chip with one of other settings, which needs the device to be closed."""

    def replace(settings: str) -> None:
        gc.collect()
        vnpu("vm-control", "reload", *settings.split())

    yield replace
    replace("")


def assert_same_bits(runs: int, engines: int = 1, start: Callable[[], object] = bool) -> None:
    """Checks the quantized MiniLM, which loads fastest, against the model's result on the host."""
    session = support.on_device(MINILM / "onnx/model_quantized.onnx", engines=str(engines))
    expected = np.load(support.PREPARED / "quantized.npy")
    start()
    for _ in range(runs):
        session.run(None, support.tokens(2, 39))
        np.testing.assert_array_equal(session.run(None, support.tokens(2, 40))[0], expected)


def test_the_booted_chip_gives_the_same_bits() -> None:
    assert_same_bits(1)
    # One row reads its weights in place, which each back end arranges in its own way.
    np.testing.assert_array_equal(support.on_device(DOUBLE).run(None, {"x": X[1:]})[0], 2 * X[1:])


def test_every_chip_gives_the_same_bits(reload: Callable[[str], None]) -> None:
    for settings, engines in [("mmu=none", 1), ("local_mb=0 coherent=0 compute_engines=2", 2)]:
        reload(settings)
        assert_same_bits(2, engines)


def test_two_processes_whose_weights_exceed_local_memory(reload: Callable[[str], None]) -> None:
    reload("local_mb=32")
    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(2, timeout=120)
    processes = [fork.Process(target=assert_same_bits, args=(5, 1, barrier.wait)) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]


def test_a_failed_job_releases_the_engine_that_waits_for_it(reload: Callable[[str], None]) -> None:
    reload("compute_engines=2")
    session, feeds = (
        support.on_device(MINILM / "onnx/model_quantized.onnx", engines="2"),
        support.tokens(2, 40),
    )
    (expected,) = session.run(None, feeds)
    for job in [1, 2]:
        inject(f"page-fault job={job}")
        with pytest.raises(Fail, match="an unmapped address"):
            session.run(None, feeds)
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected)
    assert counters()["hangs"] == 0


def test_the_booted_chip_can_be_made_fussy(reload, capfd):
    reload("precision=f16")
    assert json.loads(vnpu("info", "--json"))[0]["chip"]["precision"] == "f16"
    (doubled,) = support.on_device(DOUBLE).run(None, {"x": 500 * X})
    assert np.isinf(doubled[1, -1])
    assert "is the first node to turn finite inputs into an infinity" in capfd.readouterr().err

    reload("shapes=static")
    with pytest.raises(Fail, match="the chip has shapes=static"):
        package.session(MINILM / "onnx/model_quantized.onnx")
