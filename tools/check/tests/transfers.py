# SPDX-License-Identifier: MIT
"""An OpenCL program for `vnpu check`, which gives buffers their contents in each way that there is.

Each case has a kernel of its own name, which reads 64 words. It is launched by `read`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

WORDS, SIZE = 64, 256
NAMES = [
    *["written", "filled", "copied", "copied_as_a_box", "mapped", "mapped_to_read", "computed"],
    *["other_queue", "sub_buffer", "host_pointer", "svm", "freed_svm", "plain_memory"],
    "after_a_wait",
]
SOURCE = """
kernel void fill(global int *to) { to[get_global_id(0)] = 1; }
kernel void await(volatile global int *flag) { while (!atomic_or(flag, 0)); }
""" + "".join(
    f"kernel void {name}(global int *to, global const int *from)"
    "{ to[get_global_id(0)] = from[get_global_id(0)] + 1; }\n"
    for name in NAMES
)

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, program = cl.CommandQueue(context), cl.Program(context, SOURCE).build()
ones = np.ones(WORDS, np.int32)


def fresh(size: int = SIZE) -> cl.Buffer:
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, size)


def read(name: str, source: Any, after: list[cl.Event] | None = None) -> cl.Event:
    return cl.Kernel(program, name)(queue, (WORDS,), None, fresh(), source, wait_for=after)


def case(name: str, prepare: Callable[[cl.Buffer], object]) -> None:
    buffer = fresh()
    prepare(buffer)
    read(name, buffer).wait()


def partly_written() -> cl.Buffer:
    """A buffer that lacks its last 4 words."""
    buffer = fresh()
    cl.enqueue_copy(queue, buffer, ones[4:])
    return buffer


def through_a_map(buffer: cl.Buffer, flags: Any) -> None:
    mapped: Any = cl.enqueue_map_buffer(queue, buffer, flags, 0, (WORDS - 5,), ones.dtype)
    mapped[0].base.release(queue)


case("written", lambda it: cl.enqueue_copy(queue, it, ones[1:]))
case("filled", lambda it: cl.enqueue_fill_buffer(queue, it, ones[0], 8, SIZE - 8))
case("copied", lambda it: cl.enqueue_copy(queue, it, partly_written()))
box: dict[str, Any] = {"src_origin": (0, 0), "dst_origin": (0, 0), "region": (28, 8)}
pitches: dict[str, Any] = {"src_pitches": (28,), "dst_pitches": (32,)}
case("copied_as_a_box", lambda it: cl.enqueue_copy(queue, it, partly_written(), **box, **pitches))
case("mapped", lambda it: through_a_map(it, cl.map_flags.WRITE))
case("mapped_to_read", lambda it: through_a_map(it, cl.map_flags.READ))
case("computed", lambda it: cl.Kernel(program, "fill")(queue, (WORDS - 6,), None, it))

shared, other = fresh(), cl.CommandQueue(context)
read("other_queue", shared, [cl.enqueue_fill_buffer(other, shared, ones[0], 0, SIZE)]).wait()

large = fresh(2 * SIZE)
cl.enqueue_fill_buffer(queue, large, ones[0], 0, 2 * SIZE)
read("sub_buffer", large.get_sub_region(128, SIZE - 12)).wait()
flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
read("host_pointer", cl.Buffer(context, flags, hostbuf=ones[:-7])).wait()

svm: Any = cl.fsvm_empty(context, WORDS - 2, ones.dtype)
read("svm", cl.SVM(svm)).wait()
svm.base.release()
read("freed_svm", cl.SVM(svm)).wait()
read("plain_memory", cl.SVM(ones)).wait()

flag = np.zeros(1, np.int32)
cl.Kernel(program, "await")(queue, (1,), None, cl.SVM(flag))
last = read("after_a_wait", cl.SVM(ones))
flag[0] = 1
last.wait()
