# SPDX-License-Identifier: MIT
"""In a guest: `vnpu nvcc`, the manual's CUDA program, and PyPI's tinygrad on libcuda."""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[2] / "examples/vector_add/add.cu"

PRINTING = r"""__global__ void show() {
#ifdef __CUDA_ARCH__
    printf("%d %d\n", __CUDA_ARCH__, VALUE);
#endif
}
int main() { show<<<1, 1>>>(); return cudaDeviceSynchronize(); }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*command, status=0, **variables):
    environment = os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def add(tmp_path_factory):
    program = tmp_path_factory.mktemp("add") / "add"
    run("vnpu", "nvcc", EXAMPLE, "-o", program)
    return program


@pytest.fixture(scope="module")
def toolkit():
    return Path(run("vnpu", "path", "cuda").stdout.strip())


def test_the_vector_add_prints_two(add):
    done = run(add)
    assert (done.stdout, done.stderr) == ("2.000000\n", "")
    assert run(add, VNPU_CUDA_VM="resident").stdout == "2.000000\n"


def test_the_steps_that_the_manual_shows(add):
    run("vnpu", "nvcc", "-fatbin", EXAMPLE)
    assert "mad.lo.s32" in run("vnpu", "disasm", "--ptx", "add.fatbin").stdout
    assert "add.f32 r" in run("vnpu", "disasm", "add.fatbin").stdout
    profile = run("vnpu", "profile", "--commands", "jobs", add).stderr
    assert "vector_add, 4096 blocks of 256 threads" in profile
    assert "12.00 bytes a thread" in profile
    assert "Launch { grid=[4096,1,1] block=[256,1,1]" in run("vnpu", "disasm", "jobs").stdout


def test_a_sweep_gets_a_code_for_each_failure(add):
    Path("/dev/kmsg").write_text("<4>vnpu-expect: wedged\n")
    runs = json.loads(run("vnpu", "sweep", "--json", "--samples", "0", "--", add).stdout)["runs"]
    said = {(it["fault"], it["detail"].split(": ")[-1]) for it in runs if it["class"] == "reported"}
    assert said >= {
        ("hang", "the work timed out"),
        ("page-fault", "illegal memory access"),
        ("device-error", "the work failed on the device"),
        ("no-memory", "out of memory"),
        ("unplug", "the device is lost or unavailable"),
        ("ecc", "uncorrectable memory error"),
    }, runs


def test_options_reach_the_device_pass():
    # As an editor on Windows saves it, under a name that needs care.
    Path("a b.cpp").write_bytes(b"\xef\xbb\xbf" + PRINTING.replace("\n", "\r\n").encode())
    options = ["-x", "cu", "-DVALUE=7", "-gencode", "arch=compute_70,code=sm_70", "-G", "-run"]
    assert run("vnpu", "nvcc", *options, "a b.cpp").stdout == "700 7\n"


def test_dependencies_name_the_object_in_its_folder():
    Path("show.cu").write_text(PRINTING)
    rule = run("vnpu", "nvcc", "-MM", "-odir", "out", "show.cu").stdout
    # The header that every .cu file gets is a dependency too.
    assert re.fullmatch(r"out/show\.o: show\.cu[\s\\]+/.*/cuda_runtime\.h\n", rule), rule


def test_mistakes_are_named_and_destroy_nothing():
    Path("show.cu").write_text(PRINTING)
    assert "undeclared identifier 'VALUE'" in run("vnpu", "nvcc", "show.cu", status=1).stderr
    for goal in ["-link", "-E"]:
        refusal = run("vnpu", "nvcc", goal, "show.cu", "-o", "show.cu", status=1)
        assert "is the source" in refusal.stderr
    assert "install clang" in run("vnpu", "nvcc", "show.cu", status=1, VNPU_CLANG="/none").stderr
    assert os.listdir() == ["show.cu"] and Path("show.cu").read_text() == PRINTING


def test_the_toolkit_serves_another_compiler(toolkit):
    Path("fill.cu").write_text('extern "C" __global__ void fill(int *at) { *at = 42; }')
    run(toolkit / "bin/nvcc", "-fatbin", "fill.cu")
    Path("main.c").write_text("""
        #include <cuda.h>
        int main(void) {
            CUcontext context; CUmodule module; CUfunction fill; CUdeviceptr at; int value = 0;
            void *arguments[] = { &at };
            cuInit(0), cuCtxCreate(&context, 0, 0), cuMemAlloc(&at, 4);
            cuModuleLoad(&module, "fill.fatbin"), cuModuleGetFunction(&fill, module, "fill");
            cuLaunchKernel(fill, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0), cuMemcpyDtoH(&value, at, 4);
            return value;
        }""")
    run("gcc", "main.c", f"-I{toolkit}/include", f"-L{toolkit}/lib64", "-lcuda")
    run("./a.out", status=42)


@pytest.mark.parametrize("options", [[], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]])
def test_the_library_has_each_function_of_the_headers(toolkit, options):
    headers = [f"-include{name}.h" for name in ["cuda", "cuda_runtime", "cuda_profiler_api"]]
    text = run("gcc", "-E", f"-I{toolkit}/include", *options, *headers, "-xc", "/dev/null").stdout
    declared = re.findall(
        r"^(?:cudaError_t|CUresult) (\w+)\((.*?);", text, re.MULTILINE | re.DOTALL
    )
    symbols = ["".join(re.findall(r'"(\w*)"', rest)) or name for name, rest in declared]
    library = ctypes.CDLL("libcuda.so.1")
    assert len(symbols) > 250
    assert [symbol for symbol in symbols if not hasattr(library, symbol)] == []


def test_tinygrad_trains_to_the_loss_of_its_cpu():
    clang = str(HERE / "clang")

    def losses(device):
        done = run(sys.executable, HERE / "train.py", DEV=device, CACHELEVEL="0", CC=clang)
        return np.array(done.stdout.split(), dtype=float)

    def jobs():
        return json.loads(run("vnpu", "info", "--json").stdout)[0]["statistics"]["jobs_completed"]

    expected, before = losses("CPU"), jobs()
    actual = losses("CUDA:PTX")
    assert jobs() > before
    assert actual[-1] < actual[0] / 10
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
