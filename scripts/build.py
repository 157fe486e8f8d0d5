#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Sets up what a step needs, then takes it. The Makefile and tools/vm call this."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from buildlib import kernel, module, toolchain, tools, venv
from buildlib.cache import CACHE, Command, Failure, say

PATHS: dict[str, Callable[[], Path]] = {
    "cache": lambda: CACHE,
    "toolchain": toolchain.root,
    "linux": kernel.source,
    "stock": lambda: kernel.stock().build,
    "debug": lambda: kernel.debug().build,
    "python": lambda: venv.runtime() / "python",
}


def become(command: Command) -> NoReturn:
    """Replaces this process, so that signals and the exit status need no forwarding."""
    os.execvp(command[0], list(command))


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

    step(
        "path", "print where something is, setting it up first", lambda a: print(PATHS[a.what]())
    ).add_argument("what", choices=PATHS)
    step(
        "run",
        "run a command in the toolchain root",
        lambda a: become(toolchain.inside(a.command, cwd=Path.cwd())),
    ).add_argument("command", nargs=argparse.PARSER)
    step(
        "module",
        "build vnpu.ko for a guest kernel, and print its path",
        lambda a: print(module.build(kernel.KERNELS[a.kernel]())),
    ).add_argument("kernel", nargs="?", choices=kernel.KERNELS, default="stock")
    step(
        "clippy",
        "build vnpu.ko under clippy, denying every warning",
        lambda a: module.clippy(kernel.KERNELS[a.kernel]()),
    ).add_argument("kernel", nargs="?", choices=kernel.KERNELS, default="stock")
    step("vm", "build what is stale, then run `vnpu vm`", lambda a: become(tools.vm(a.rest)))
    return top


def main() -> int:
    """Takes the step that the command line names."""
    # The arguments of `vm` are vnpu's, and argparse would not hand them on unchanged.
    is_vm = sys.argv[1:2] == ["vm"]
    arguments = parser().parse_args(["vm"] if is_vm else None)
    arguments.rest = sys.argv[2:]
    os.environ["VNPU_CACHE"] = str(CACHE)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        arguments.take(arguments)
    except Failure as error:
        say(str(error))
        # As `vnpu vm` does, keep clear of the statuses that its command is likely to use.
        return 125 if is_vm else 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
