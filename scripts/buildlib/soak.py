# SPDX-License-Identifier: MIT
"""What `make soak` runs: the selftests whose counts are too high for `make test`."""

import random
import re
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from . import kernel, module, runner, suites, toolchain, tools
from .cache import CHECKOUT, JOBS, TARGET, output, say

SOFT = "--strict --backend soft"
PCI = "--strict --backend pci"
IOMMU = f"{PCI} --iommu"
UML = f"--strict --machine uml --cpus {min(max(int(JOBS), 2), 4)}"

# The guests that share the time of the stress.
STRESS = {"stress-uml": UML, "stress-soft": SOFT, "stress-pci": PCI, "stress-iommu": IOMMU}

# These take as long as they need: a guest, a selftest and its settings.
COUNTED: dict[str, tuple[str, ...]] = {
    "leaks": (f"{SOFT} --kmemleak", "stress_test"),
    "loads-soft": (SOFT, "bus_test", "VNPU_CYCLES=100"),
    "loads-pci": (IOMMU, "bus_test", "VNPU_CYCLES=100"),
    # Not strict, since the kernel logs most of these failures. Its reports still fail the run.
    "probe-soft": ("--backend soft", "probe_test"),
    "probe-pci": ("--backend pci --iommu", "probe_test"),
    "paging": (SOFT, "paging_test", "VNPU_RACE_STEPS=1000"),
    "lies-soft": (SOFT, "lying_test", "VNPU_LIES=300"),
    "lies-pci": (IOMMU, "lying_test", "VNPU_LIES=300"),
    "link-errors": (IOMMU, "link_test", "VNPU_LINK_ERRORS=200"),
    "link-errors-aer": (f"{IOMMU} --kernel stock", "link_test", "VNPU_LINK_ERRORS=200"),
}

PARTS = [*STRESS, *COUNTED]


def _guest(options: str, seconds: int, settings: Sequence[str], program: str) -> list[str | Path]:
    limit = str(seconds + int(suites.SECONDS))
    kernel_options = "" if "--kernel" in options else suites.DEBUG
    arguments = [*kernel_options.split(), *options.split(), "--private-tmp", "--timeout", limit]
    path = suites.install_selftests() / "vnpu" / program
    return list(tools.vm([*arguments, "--", "env", *settings, path]))


def _show(command: Sequence[str | Path]) -> tuple[bool, int]:
    """Runs a guest in view. Returns whether it passed, and how many ioctls it says that it made."""
    ioctls = 0
    with subprocess.Popen(
        command, cwd=CHECKOUT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as guest:
        for line in guest.stdout or []:
            print(line, end="", flush=True)
            ioctls += sum(map(int, re.findall(r"^# (\d+) ioctls$", line)))
    return guest.returncode == 0, ioctls


def run(patterns: Sequence[str], seconds: int, seed: int | None) -> bool:
    """Runs the chosen parts, and says whether all passed."""
    seed = random.randrange(10**9) if seed is None else seed
    names = runner.select(PARTS, patterns, "part")
    share = max(1, seconds // max(1, sum(name in STRESS for name in names)))
    failed, total = [], 0
    for name in names:
        say(f"soak: {name}")
        stress = (STRESS.get(name, ""), "stress_test", f"VNPU_SECONDS={share}")
        options, program, *settings = COUNTED.get(name, stress)
        passed, ioctls = _show(_guest(options, share, [f"VNPU_SEED={seed}", *settings], program))
        total += ioctls
        failed += [] if passed else [name]
    for name in failed:
        print(f"FAILED {name}")
    print(f"seed {seed}: {total} ioctls; {len(names) - len(failed)} passed, {len(failed)} failed")
    return not failed


def _blocks(image: Path) -> dict[str, set[int]]:
    """For each function, the offsets that KCOV can report: those just after a call of its hook."""
    listing = output(toolchain.inside(["objdump", "-drC", "--section=.text", image]))
    blocks: dict[str, set[int]] = defaultdict(set)
    function = ""
    pattern = r"^\w+ <(.*)>:$|^\s+(\w+): R_X86_64_PLT32\s+__sanitizer_cov_trace_pc"
    for name, operand in re.findall(pattern, listing, re.MULTILINE):
        function = name or function
        if operand:
            blocks[function].add(int(operand, 16) + 4)
    return blocks


def coverage(seconds: int) -> bool:
    """Runs the stress under KCOV, and prints how much of each of the driver's functions it ran."""
    hits = TARGET / "coverage.txt"
    hits.unlink(missing_ok=True)
    settings = [f"VNPU_SECONDS={seconds}", f"VNPU_COVERAGE={hits}"]
    command = _guest(SOFT, seconds, settings, "stress_test")
    # This takes the place of the module that the command was prepared with, until the next build.
    image = module.for_guests(kernel.debug(), "KCOV_INSTRUMENT_drivers/accel/vnpu/vnpu.o=y")
    if not _show(command)[0]:
        return False
    seen = {int(line, 16) for line in hits.read_text().split()}
    counts = [(len(all_ & seen), len(all_), name) for name, all_ in _blocks(image).items()]
    for reached, there, name in sorted(counts, key=lambda it: it[1] - it[0]):
        print(f"{reached:5} of {there:4} {name}")
    reached, there = sum(it[0] for it in counts), sum(it[1] for it in counts)
    entered = sum(it[0] > 0 for it in counts)
    print(f"{reached} of {there} blocks, in {entered} of {len(counts)} functions")
    return reached > 0
