# SPDX-License-Identifier: MIT
"""Runs unchanged OpenCL programs in a guest: Debian's clinfo and clpeak, and PyPI's pyopencl."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl.algorithm import RadixSort
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.reduction import ReductionKernel
from pyopencl.scan import InclusiveScanKernel

COUNT = 10_007


def debian(program, *arguments):
    root = Path(os.environ["OPENCL_ROOT"])
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    command = [*loader, root / "usr/bin" / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def queue():
    (platform,) = cl.get_platforms()
    return cl.CommandQueue(cl.Context(platform.get_devices(cl.device_type.ACCELERATOR)))


@pytest.fixture
def numbers():
    return np.random.default_rng(1).integers(0, 1 << 12, COUNT, dtype=np.int32)


def test_clinfo_gets_an_answer_to_every_query():
    printed = debian("clinfo")
    assert re.search(r"Device Type +Accelerator", printed)
    assert not re.search(r"<.*(error|size mismatch).*>", printed)


@pytest.mark.parametrize(("choice", "found"), [("gpu", "GPU"), ("tpu", "ACCELERATOR")])
def test_the_device_s_type_can_be_chosen(choice, found):
    script = """if True:
        import pyopencl as cl
        for name in ["CPU", "GPU", "ACCELERATOR"]:
            kind = getattr(cl.device_type, name)
            for device in cl.get_platforms()[0].get_devices(kind):
                assert device.type == kind and cl.Context(dev_type=kind).devices == [device]
                print(name)
    """
    environment = {**os.environ, "VNPU_OPENCL_TYPE": choice}
    command = [sys.executable, "-c", script]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert ran.stdout.split() == [found]
    assert ("it must be gpu or accelerator" in ran.stderr) == (choice == "tpu")


def test_clpeak_measures_a_launch():
    assert re.search(r"Kernel launch latency : [\d.]+ us", debian("clpeak", "--kernel-latency"))


def test_arrays(queue, numbers):
    array = cla.to_device(queue, numbers).astype(np.float64)
    assert np.array_equal((array * array - 2 * array)[5:].get(), (numbers * (numbers - 2.0))[5:])


def test_elementwise(queue, numbers):
    kernel = ElementwiseKernel(queue.context, "int *x, float *y", "y[i] = sin((float)x[i])")
    result = cla.empty(queue, COUNT, np.float32)
    kernel(cla.to_device(queue, numbers), result)
    np.testing.assert_allclose(result.get(), np.sin(numbers), atol=1e-6)


def test_half_precision(queue, numbers):
    assert "cl_khr_fp16" in queue.device.extensions.split()
    source = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
        kernel void k(global half *x, half a) {
            size_t i = get_global_id(0);
            x[i] = sqrt(x[i] * a);
        }"""
    halves, factor = numbers.astype(np.float16), np.float16(0.3)
    array = cla.to_device(queue, halves)
    cl.Program(queue.context, source).build().k(queue, halves.shape, None, array.data, factor)
    assert np.array_equal(array.get(), np.sqrt(halves * factor))


def test_reduction(queue, numbers):
    kernel = ReductionKernel(queue.context, np.int64, "0", "a+b", "x[i]*x[i]", "const int *x")
    assert kernel(cla.to_device(queue, numbers)).get() == (numbers.astype(np.int64) ** 2).sum()


def test_scan(queue, numbers):
    array = cla.to_device(queue, numbers)
    InclusiveScanKernel(queue.context, np.int32, "a+b", "0")(array)
    assert np.array_equal(array.get(), numbers.cumsum())


def test_radix_sort(queue, numbers):
    sort = RadixSort(queue.context, "int *x", key_expr="x[i]", sort_arg_names=["x"])
    (result,), _ = sort(cla.to_device(queue, numbers), key_bits=12)
    assert np.array_equal(result.get(), np.sort(numbers))
