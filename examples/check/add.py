# SPDX-License-Identifier: MIT
"""Adds to a buffer that was made write-only, for `vnpu check` to find."""

import numpy as np
import pyopencl as cl

SOURCE = """kernel void add(global int *sums, int step)
{
    sums[get_global_id(0)] += step;
}"""

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
flags = cl.mem_flags.WRITE_ONLY | cl.mem_flags.COPY_HOST_PTR
sums = cl.Buffer(context, flags, hostbuf=np.zeros(64, np.int32))
add = cl.Program(context, SOURCE).build().add
add(cl.CommandQueue(context), (64,), (64,), sums, np.int32(1)).wait()
