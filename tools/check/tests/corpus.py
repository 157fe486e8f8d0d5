# SPDX-License-Identifier: MIT
"""The corpus of buggy kernels in corpus/: what each should give, and how it is launched.

Each source is compiled twice. With `BUG` as 1 each kernel has one bug, and with 0 it is the mended
twin. A comment with a kind of finding marks each line that the report must name; a race has the
lines of both sides. A marked function that comes before a kernel counts as part of it.

Every launch has 2 blocks of 64 threads. An OpenCL kernel chooses its arguments by their names, from
`BUFFERS`, `scratch` and `n`. A CUDA kernel gets the `Job` of corpus/harness.cuh.

As a program, it runs the OpenCL kernels of the files that follow the value of `BUG`.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("corpus")
THREADS, BLOCK = 128, 64
SCRATCH_BYTES = 4 * BLOCK


@dataclass(frozen=True)
class Buffer:
    size: int
    # "zeros", "counting" as ints from 0, or None for a buffer that is never written.
    contents: str | None
    access: str = "READ_WRITE"


BUFFERS = {
    "out": Buffer(4 * THREADS, "zeros"),
    "in": Buffer(4 * THREADS, "counting", "READ_ONLY"),
    "sink": Buffer(4 * THREADS, "zeros", "WRITE_ONLY"),
    "fresh": Buffer(4 * THREADS, None),
    "bytes": Buffer(THREADS - 3, "zeros"),
}


@dataclass(frozen=True)
class Bug:
    file: Path
    kernel: str
    parameters: tuple[str, ...]
    # Each is a kind and a line. A leak has no line.
    marks: frozenset[tuple[str, int | None]]

    def __str__(self) -> str:
        return f"{self.file.name}:{self.kernel}"


def bugs(file: Path) -> Iterator[Bug]:
    """The kernels of one file."""
    heading, marks = None, set()
    for number, line in enumerate(file.read_text().splitlines(), 1):
        heading = re.match(r"(?:kernel|__global__) void (\w+)\((.*)\)", line) or heading
        if mark := re.search(r"\S // ([a-z-]+)$", line):
            marks.add((mark[1], None if mark[1] == "leak" else number))
        if line == "}" and heading:
            assert marks, f"{heading[1]} has no mark"
            parameters = tuple(re.findall(r"(\w+)(?:,|$)", heading[2]))
            yield Bug(file, heading[1], parameters, frozenset(marks))
            heading, marks = None, set()


def in_language(suffix: str) -> list[Bug]:
    return [bug for file in sorted(FOLDER.glob(f"*.{suffix}")) for bug in bugs(file)]


def run_opencl(has_bug: str, files: list[str]) -> None:
    """Prints the name of each kernel that ran to its end."""
    import numpy as np
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])

    def argument(name: str) -> Any:
        if name == "n":
            return np.int32(THREADS)
        if name == "scratch":
            return cl.LocalMemory(SCRATCH_BYTES)
        buffer = BUFFERS[name]
        flags = getattr(cl.mem_flags, buffer.access)
        if buffer.contents is None:
            return cl.Buffer(context, flags, buffer.size)
        counting = np.arange(THREADS, dtype=np.int32)
        contents = counting if buffer.contents == "counting" else np.zeros(buffer.size, np.uint8)
        return cl.Buffer(context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)

    for file in map(Path, files):
        program = cl.Program(context, file.read_text()).build([f"-DBUG={has_bug}", "-w"])
        for bug in bugs(file):
            queue, arguments = cl.CommandQueue(context), list(map(argument, bug.parameters))
            try:
                cl.Kernel(program, bug.kernel)(queue, (THREADS,), (BLOCK,), *arguments).wait()
                print(bug.kernel)
            except cl.Error as error:
                print(f"{bug}: {error}", file=sys.stderr)


if __name__ == "__main__":
    run_opencl(sys.argv[1], sys.argv[2:])
