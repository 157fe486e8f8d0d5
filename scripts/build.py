#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Sets up what a step needs, then takes it. The Makefile and tools/vm call this."""

import argparse
import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from buildlib import (
    clblast,
    exports,
    fuzz,
    generations,
    install,
    kernel,
    lint,
    linux,
    module,
    oclgrind,
    opencl,
    piglit,
    runner,
    soak,
    suites,
    toolchain,
    tools,
    tree,
    venv,
    wheel,
)
from buildlib.cache import CACHE, TARGET, Command, Failure, output, say

PATHS: dict[str, Callable[[], Path]] = {
    "cache": lambda: CACHE,
    "toolchain": toolchain.root,
    "linux": linux.source,
    "stock": lambda: kernel.stock().build,
    "debug": lambda: kernel.debug().build,
    "uml": lambda: kernel.uml().build,
    "python": lambda: venv.runtime() / "python",
    "opencl": opencl.root,
}


def become(command: Command) -> NoReturn:
    """Replaces this process, so that signals and the exit status need no forwarding."""
    os.execvp(command[0], tuple(command))


def build_all() -> None:
    """Builds what `tools/vm` needs by default."""
    tools.build()
    tools.prepare_guest("stock")
    # Once it has been used, `make install` copies it too, so its module must not go stale.
    if (tools.RELEASE / "guest/uml").exists():
        tools.prepare_guest("uml")


def vm(arguments: list[str]) -> NoReturn:
    """Runs `vnpu vm`. A `vnpu run` in it gets our Python, unless the user has chosen one."""
    command = tools.vm(arguments)
    if "vnpu run" in " ".join(arguments) and not {"VNPU_PYTHON", "VIRTUAL_ENV"} & set(os.environ):
        os.environ["VNPU_PYTHON"] = str(venv.runtime() / "python")
    become(command)


def demo() -> bool:
    """Runs `vnpu demo` on each back end."""
    build_all()
    for backend in ["pci", "soft"]:
        arguments = ["--backend", backend, "--", "vnpu", "demo"]
        print(f"\n$ tools/vm {' '.join(arguments)}", flush=True)
        if subprocess.run(tools.vm(arguments), stdin=subprocess.DEVNULL, check=False).returncode:
            return False
    return True


def bench(arguments: list[str]) -> NoReturn:
    """Runs the benchmarks' program, which boots the guests that it needs."""
    benchmarks = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    build_all()
    chosen = output([tools.RELEASE / "vnpu-bench", "--list", *benchmarks]).split()
    if {"uml", "decoding", "check-speed", "check-memory"} & set(chosen):
        tools.prepare_guest("uml")
    os.environ["VNPU_PYTHON"] = str(venv.runtime() / "python")
    become([tools.RELEASE / "vnpu-bench", *arguments])


def parser() -> argparse.ArgumentParser:
    """The steps, each with the function that takes it."""
    top = argparse.ArgumentParser(description=__doc__)
    steps = top.add_subparsers(required=True, metavar="STEP")

    def step(
        name: str, text: str, take: Callable[[argparse.Namespace], object]
    ) -> argparse.ArgumentParser:
        command = steps.add_parser(name, help=text, description=text)
        command.set_defaults(take=take)
        return command

    step("all", "build the tools, and the module for the stock kernel", lambda _: build_all())
    step("demo", "run the demonstration on both back ends", lambda _: demo())
    step(
        "test",
        f"run test suites: {', '.join(suites.SUITES)}",
        lambda a: runner.run(suites.SUITES, a.names, TARGET / "test-logs"),
    ).add_argument("names", nargs="*")
    soaking = step(
        "soak",
        f"stress the driver for long: {', '.join(soak.PARTS)}",
        lambda a: soak.run(a.names, a.seconds, a.seed),
    )
    soaking.add_argument("names", nargs="*")
    soaking.add_argument("--seconds", type=int, default=600, help="of stress, over all guests")
    soaking.add_argument("--seed", type=int, help="[default: a random one]")
    step(
        "coverage", "show what of the driver the stress reaches", lambda a: soak.coverage(a.seconds)
    ).add_argument("--seconds", type=int, default=120)
    step(
        "piglit", "run piglit's OpenCL tests beside PoCL", lambda a: piglit.compare(a.patterns)
    ).add_argument("patterns", nargs="*")
    step(
        "clblast", "run CLBlast's tests of its OpenCL routines", lambda a: clblast.run(a.patterns)
    ).add_argument("patterns", nargs="*")
    step(
        "lint", f"run linters: {', '.join(lint.LINTERS)}", lambda a: lint.run(a.names)
    ).add_argument("names", nargs="*")
    fuzzing = step(
        "fuzz", f"run fuzz targets: {', '.join(fuzz.TARGETS)}", lambda a: fuzz.run(a.names, a.time)
    )
    fuzzing.add_argument("--time", type=int, default=60, help="seconds for each (default 60)")
    fuzzing.add_argument("names", nargs="*")
    step("sanitize", "test the shared crates under AddressSanitizer", lambda _: fuzz.sanitize())
    step("miri", "run the chip's model under Miri", lambda _: fuzz.miri())
    step(
        "module-for",
        "build vnpu.ko for a kernel tree, and print its path",
        lambda a: print(tree.build(a.tree)),
    ).add_argument("tree", type=Path)
    step(
        "install", "install the tools, under $DESTDIR if set", lambda a: install.tools(a.prefix)
    ).add_argument("prefix", type=Path)
    step(
        "install-module", "install the module built for a tree", lambda a: install.module(a.tree)
    ).add_argument("tree", type=Path)
    step(
        "dist", "build the wheel, and print its path", lambda _: print(wheel.build(TARGET / "dist"))
    )
    step(
        "path", "print where something is, setting it up first", lambda a: print(PATHS[a.what]())
    ).add_argument("what", choices=PATHS)
    step(
        "model",
        "print the folder of a model as its usual tools export it, making it first",
        lambda a: print(exports.model(a.name)),
    ).add_argument("name", choices=exports.NAMES)
    step(
        "models",
        "test the models that people ship, in a guest",
        lambda a: become(exports.tests(a.match)),
    ).add_argument("--match", default="", help="as pytest's -k")
    step(
        "run",
        "run a command in the toolchain root",
        lambda a: become(toolchain.inside(a.command, cwd=Path.cwd())),
    ).add_argument("command", nargs=argparse.PARSER)
    step(
        "pocl",
        "run a command beside Debian's OpenCL programs, with PoCL as its platform",
        lambda a: become(opencl.with_pocl(a.command)),
    ).add_argument("command", nargs=argparse.PARSER)
    step(
        "oclgrind",
        "run a command where Debian's Oclgrind is installed",
        lambda a: become(oclgrind.inside(a.command)),
    ).add_argument("command", nargs=argparse.PARSER)
    step(
        "module",
        "build vnpu.ko for a guest kernel, and print its path",
        lambda a: print(module.build(kernel.KERNELS[a.kernel]())),
    ).add_argument("kernel", nargs="?", choices=kernel.KERNELS, default="stock")
    step(
        "sample",
        "build the sample driver for a guest kernel, and print its path",
        lambda a: print(module.build(kernel.KERNELS[a.kernel](), name="accel_sample")),
    ).add_argument("kernel", nargs="?", choices=kernel.KERNELS, default="stock")
    step(
        "clippy",
        "build vnpu.ko under clippy, denying every warning",
        lambda a: module.clippy(kernel.KERNELS[a.kernel]()),
    ).add_argument("kernel", nargs="?", choices=kernel.KERNELS, default="stock")
    step("vm", "build what is stale, then run `vnpu vm`", lambda a: vm(a.rest))
    step("bench", "run the benchmarks", lambda a: bench(a.rest))
    step("generations", "measure the manual's table of WDDM mixes", lambda _: generations.publish())
    return top


def main() -> int:
    """Takes the step that the command line names."""
    # These steps' arguments are another program's, and argparse would not hand them on unchanged.
    name = sys.argv[1:2]
    arguments = parser().parse_args(name if name in (["vm"], ["bench"]) else None)
    arguments.rest = sys.argv[2:]
    if name != ["vm"]:
        # These steps choose the machine of each guest themselves.
        os.environ.pop("VNPU_MACHINE", None)
    os.environ["VNPU_CACHE"] = str(CACHE)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return 1 if arguments.take(arguments) is False else 0
    except (Failure, OSError) as error:
        say(str(error))
        # As `vnpu vm` does, keep clear of the statuses that its command is likely to use.
        return 125 if name == ["vm"] else 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130


if __name__ == "__main__":
    sys.exit(main())
