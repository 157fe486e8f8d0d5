# SPDX-License-Identifier: MIT
"""What `make lint` runs. Each linter raises Failure with its findings."""

import functools
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import host, kernel, linux, module, runner, toolchain, tools, venv
from .cache import CHECKOUT, TARGET, Command, Failure, output, run_logged

SHARED = "GPL-2.0 OR MIT"

# The licence of a file is that of the first of these that its path starts with.
LICENCES = {
    "uapi/": "GPL-2.0 WITH Linux-syscall-note",
    **dict.fromkeys(["rust/hw/", "rust/math/", "rust/model/", "rust/sched/"], SHARED),
    **dict.fromkeys(["drivers/", "rust/", "samples/", "Kbuild"], "GPL-2.0"),
    **dict.fromkeys(["scripts/debug.kconfig", "scripts/kernels/"], "GPL-2.0"),
    **dict.fromkeys(["selftests/", "Documentation/", "README.md"], "GPL-2.0"),
    "": "MIT",
}

# Files that are generated, are licences themselves, or have no place for a comment.
UNMARKED = re.compile(
    r"^(Cargo\.lock|LICENSES/.*|selftests/(config|settings)|tools/.*/stored/.*"
    r"|.*\.(json|png|vnpu|clbin))$"
)

# The routines of `core` that panic.
PANICS = re.compile(r"core::(panicking::|.*(_fail|_failed|panic_\w+)\b)")
# Clippy refuses these in our own code. What is left is inlined from `core` and `kernel`.
OVERFLOWS = re.compile(r"panic_const_(add|sub|mul)_overflow")


@functools.cache
def _all_files() -> list[str]:
    listed = output(["git", "-C", CHECKOUT, "ls-files", "-z", "-co", "--exclude-standard"])
    return [name for name in listed.split("\0") if (CHECKOUT / name).is_file()]


def _files(*suffixes: str) -> list[str]:
    return [name for name in _all_files() if name.endswith(suffixes)]


def _run(title: str, command: Command) -> None:
    TARGET.mkdir(exist_ok=True)
    run_logged(title, command, TARGET / "lint.log", cwd=CHECKOUT)


def _refuse(findings: Sequence[str]) -> None:
    if findings:
        raise Failure("\n".join(findings))


def _require_component(name: str, subcommand: str) -> None:
    probe = subprocess.run([host.cargo(), subcommand, "-V"], capture_output=True, check=False)
    if probe.returncode:
        _run(f"adding {name}", [Path(host.cargo()).with_name("rustup"), "component", "add", name])


def licence_findings(name: str, text: str) -> list[str]:
    """Says what is wrong with a file's SPDX line, which is among its first two."""
    wanted = next(licence for start, licence in LICENCES.items() if name.startswith(start))
    head = "\n".join(text.splitlines()[:2])
    found = re.search(r"SPDX-License-Identifier: (.*?)\s*(\*/|-->)?$", head, re.MULTILINE)
    if UNMARKED.match(name) or (found and found[1].replace("-only", "") == wanted):
        return []
    return [f"{name}: must open with SPDX-License-Identifier: {wanted}"]


def unsafe_findings(name: str, text: str) -> list[str]:
    """Names each line of Rust that holds the word `unsafe` outside a comment or a string."""
    skipped = r"""//[^\n]*|/\*.*?\*/|'\\?.'|"(?:\\.|[^"\\])*\""""
    code = re.sub(skipped, lambda match: "\n" * match[0].count("\n"), text, flags=re.DOTALL)
    lines = enumerate(code.splitlines(), 1)
    return [f"{name}:{n}: unsafe in the driver" for n, ln in lines if re.search(r"\bunsafe\b", ln)]


def panic_findings(disassembly: str) -> list[str]:
    """Names each function that calls a routine that panics, in what `objdump -drC` prints."""
    findings, function = set(), ""
    for line in disassembly.splitlines():
        call = re.search(r"R_X86_64_\w+\s+(.*?)([-+]0x\w+)?$", line)
        if start := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            function = start[1]
        elif call and PANICS.match(call[1]) and not PANICS.match(function):
            findings.add(f"{function}: can reach {call[1]}")
    return sorted(text for text in findings if not OVERFLOWS.search(text))


def _read(name: str) -> str:
    return (CHECKOUT / name).read_text(errors="replace")


def spdx() -> None:
    """Each file has the licence of its folder."""
    _refuse([text for name in _all_files() for text in licence_findings(name, _read(name))])


def safety() -> None:
    """The driver and the sample have no `unsafe` and no C."""
    safe = ("drivers/", "samples/")
    rust = [name for name in _files(".rs") if name.startswith(safe)]
    c = [f"{name}: C in the driver" for name in _files(".c", ".h") if name.startswith(safe)]
    _refuse(c + [text for name in rust for text in unsafe_findings(name, _read(name))])


def rustfmt() -> None:
    """All Rust is formatted, whether cargo or Kbuild builds it."""
    _run("rustfmt", toolchain.inside(["rustfmt", "--check", "--edition=2021", *_files(".rs")]))


def clippy() -> None:
    """What cargo builds has no warning."""
    _require_component("clippy", "clippy")
    tools.cargo("clippy", "clippy", "--locked", "--all-targets", "--", "-Dwarnings")


def panics() -> None:
    """The module's machine code has no path to a panic, which clippy cannot see inside a call."""
    built = module.build(kernel.stock())
    command: Command = ["objdump", "-drC", "--no-show-raw-insn", built]
    _refuse(panic_findings(output(toolchain.inside(command))))


def checkpatch() -> None:
    """C follows the kernel's style."""
    script = linux.source() / "scripts/checkpatch.pl"
    options = ["--no-tree", "--quiet", "--terse", "--show-types", "--file"]
    # The compiler's header is CUDA C++.
    names = [name for name in _files(".c", ".h") if not name.startswith("tools/ptx/include/")]
    files = [CHECKOUT / name for name in names]
    # It leaves a cache in the folder that it runs in.
    _run("checkpatch", toolchain.inside([script, *options, *files], cwd=TARGET))


def shellcheck() -> None:
    """Shell scripts have no finding."""
    scripts = [name for name in _all_files() if re.match(r"#!.*\b(ba)?sh\b", _read(name))]
    _run("shellcheck", toolchain.inside(["shellcheck", *scripts]))


def ruff() -> None:
    """Python is formatted and has no finding."""
    _run("ruff", [venv.linters() / "ruff", "check", *_files(".py")])
    _run("ruff format", [venv.linters() / "ruff", "format", "--diff", *_files(".py")])


def mypy() -> None:
    """Python is well typed, tests apart. Names could clash, so each folder is checked alone."""
    names = [name for name in map(Path, _files(".py")) if not name.match("test_*")]
    folders = {name.parent for name in names}
    python = f"--python-executable={venv.runtime() / 'python'}"
    for folder in sorted(folders):
        # Files import from the folder above their own, the wheel's package and the examples.
        files = [name for name in names if name.parent == folder]
        search = f"MYPYPATH={folder.parent}:tools/python:examples"
        _run(f"mypy in {folder}", ["env", search, venv.linters() / "mypy", python, *files])


def sphinx() -> None:
    """The manual builds with no warning."""
    build: Command = [venv.linters() / "sphinx-build", "--fail-on-warning", "--fresh-env", "-q"]
    _run("Sphinx", ["env", f"srctree={linux.source()}", *build, "Documentation", TARGET / "html"])


LINTERS: dict[str, Callable[[], None]] = {
    "spdx": spdx,
    "unsafe": safety,
    "rustfmt": rustfmt,
    "checkpatch": checkpatch,
    "shellcheck": shellcheck,
    "ruff": ruff,
    "mypy": mypy,
    "sphinx": sphinx,
    "clippy-cargo": clippy,
    "clippy-stock": lambda: module.clippy(kernel.stock()),
    "panics": panics,
    "clippy-sample": lambda: module.clippy(kernel.stock(), "accel_sample"),
    # Only this kernel compiles the KUnit tests and the lockdep annotations.
    "clippy-debug": lambda: module.clippy(kernel.debug()),
}


def run(patterns: Sequence[str]) -> bool:
    """Runs the chosen linters, and says whether all were content."""
    content = True
    for name in runner.select(list(LINTERS), patterns, "linter"):
        start, verdict = time.monotonic(), "ok"
        try:
            LINTERS[name]()
        except Failure as error:
            print(error)
            content, verdict = False, "FAIL"
        print(f"{verdict:4} {name:24} {time.monotonic() - start:5.0f} s", flush=True)
    return content
