# SPDX-License-Identifier: MIT
"""Oclgrind, on the host, finds nothing in the corpus's OpenCL kernels that is not marked there.

test_corpus.py shows that `vnpu check` finds all that is marked. $OCLGRIND holds the start of a
command that runs a program where Oclgrind is installed, as JSON.
"""

import json
import os
import re
import subprocess

import corpus
import pytest

# How each of Oclgrind's messages starts, and the kind that it stands for.
KINDS = {
    "Invalid read from write-only": "write-only",
    "Invalid write to read-only": "read-only",
    "Invalid memory load - source pointer is not aligned": "misaligned",
    "Invalid read of size": "out-of-bounds",
    "Invalid write of size": "out-of-bounds",
    "Index (": "out-of-bounds",
    "Read-write data race": "race",
    "Write-write data race": "race",
    "Uninitialized": "uninitialised",
    "Controlflow depends on uninitialized": "uninitialised",
    "Work-group divergence": "divergent-barrier",
}
# Where Oclgrind reports a marked bug at another line too, or instead: how far from the mark.
OTHER_LINES = {
    # It does an asynchronous copy at the wait.
    "copy_that_is_too_long": 2,
    # It reports a value that is only passed on through local memory, before it becomes a result.
    "local_counter_that_is_not_cleared": -2,
}
FILLS = {"zeros": "fill=0", "counting": f"range=0:1:{corpus.THREADS - 1}", None: "noinit"}
ACCESS = {"READ_WRITE": "", "READ_ONLY": "ro", "WRITE_ONLY": "wo"}

# Oclgrind would wait for ever in a deadlock.
BUGS = [bug for bug in corpus.in_language("cl") if "deadlock" not in dict(bug.marks)]


def argument(name):
    if name == "n":
        return f"<size=4 int> {corpus.THREADS}"
    if name == "scratch":
        return f"<size={corpus.SCRATCH_BYTES}>"
    buffer = corpus.BUFFERS[name]
    return f"<size={buffer.size} {FILLS[buffer.contents]} {ACCESS[buffer.access]}>"


def oclgrind(bug, folder):
    """Each kind and line that it reports."""
    launch = [bug.file, bug.kernel, f"{corpus.THREADS} 1 1", f"{corpus.BLOCK} 1 1"]
    script = folder / "launch.sim"
    script.write_text("".join(f"{it}\n" for it in [*launch, *map(argument, bug.parameters)]))
    options = ["--data-races", "--num-threads", "1", "--build-options", "-DBUG=1"]
    # It takes what a bad read gives for uninitialised, and so reports that bug again or crashes.
    if "out-of-bounds" not in dict(bug.marks):
        options.append("--uninitialized")
    command = [*json.loads(os.environ["OCLGRIND"]), "oclgrind-kernel", *options, script]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    found = set()
    for heading, body in re.findall(r"^(\S.*)\n((?:\t.*\n)+)", printed, re.MULTILINE):
        (kind,) = [kind for start, kind in KINDS.items() if heading.startswith(start)]
        found |= {(kind, int(line)) for line in re.findall(r"At line (\d+)", body)}
    return found


@pytest.mark.parametrize("bug", BUGS, ids=str)
def test_oclgrind_finds_the_marked_bug_and_no_other(bug, tmp_path):
    found = oclgrind(bug, tmp_path)
    moved = {(kind, line + OTHER_LINES.get(bug.kernel, 0)) for kind, line in bug.marks}
    assert found
    assert found <= bug.marks | moved
