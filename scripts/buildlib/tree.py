# SPDX-License-Identifier: MIT
"""Builds vnpu.ko for the user's own kernel tree, or says why that tree cannot take it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from . import kernel, linux, toolchain
from .cache import CHECKOUT, JOBS, TARGET, Command, Failure, locked, output

# What the module needs of a kernel, and why.
OPTIONS = {
    "X86_64": "the engines' arithmetic is written for x86-64",
    "MODULES": "vnpu is a module",
    "RUST": "vnpu is written in Rust; `make rustavailable` in the tree says what that needs",
    "PCI": "one back end is a PCI device",
    "PCI_MSI": "the PCI device interrupts by MSI",
    "PM": "the driver suspends idle devices",
    "DRM": "vnpu is a DRM driver",
    "DRM_ACCEL": "its node is /dev/accel/accelN",
    "SYNC_FILE": "fences are shared as sync files",
}

# Options that it needs too, and that have no prompt.
HIDDEN = ["DRM_EXEC", "DRM_GPUVM", "GPU_BUDDY", "HMM_MIRROR", "MMU_NOTIFIER", "DEV_COREDUMP"]


def folder_for(tree: Path) -> Path:
    """Where the module for a tree is built."""
    return TARGET / "module" / release(tree)


def release(tree: Path) -> str:
    """The release of a built tree, as uname would print it."""
    return (tree / "include/config/kernel.release").read_text().strip()


def problems(tree: Path) -> list[str]:
    """What is wrong with a tree, each with its remedy."""
    if not tree.is_dir():
        return ["there is no such folder; KDIR is where a kernel was built (its O=, if it had one)"]
    if not (tree / ".config").exists():
        if (tree / "Kconfig").exists():
            return ["it has no .config; configure and build it, or name the folder it was built in"]
        return ["it is not a kernel tree: it has no .config"]

    found = []
    config = kernel.read_config(tree / ".config")
    version = re.search(r"^# Linux/\S+ ((\d+\.\d+)\S*)", (tree / ".config").read_text(), re.M)
    if version and version[2] != linux.SERIES:
        found.append(f"it is Linux {version[1]}, and vnpu follows the Rust API of {linux.SERIES}")
    found += [f"CONFIG_{name} is off: {why}" for name, why in OPTIONS.items() if name not in config]
    hidden = " ".join(f"CONFIG_{name}" for name in HIDDEN if name not in config)
    if hidden:
        found.append(
            f"it lacks {hidden}, which only other options can select; "
            f"append {CHECKOUT / 'scripts/debug.kconfig'} to its top Kconfig"
        )
    if not (tree / "include/config/kernel.release").exists():
        found.append("it is configured but not built; run `make` in it")
    elif not (tree / "Module.symvers").exists():
        found.append("it has no Module.symvers; run `make` in it")
    elif "RUST" in config and not (tree / "rust/libkernel.rmeta").exists():
        found.append(
            "it has no Rust metadata (rust/libkernel.rmeta), which distributions' headers leave "
            "out; copy its .config and Module.symvers into the same kernel's source, run `make "
            f"KERNELRELEASE={release(tree)} modules_prepare` there, and name that tree"
        )
    return found


def _with_compilers(tree: Path, config: dict[str, str], make: Command) -> Command:
    """Makes `make` use the very rustc that built the tree: the user's, or else the toolchain's."""
    wanted = config.get("RUSTC_VERSION_TEXT", "")
    rustc, bindgen = os.environ.get("RUSTC", "rustc"), os.environ.get("BINDGEN", "bindgen")
    own = output([rustc, "--version"]) if shutil.which(rustc) else "no rustc"
    if own == wanted and shutil.which(bindgen):
        return make
    # Only a distribution's rustc can be the toolchain's; spare the others its download.
    if "built from a source tarball" in wanted and wanted in toolchain.compilers():
        source = (tree / "source").resolve() if (tree / "source").exists() else tree
        return toolchain.inside(make, share=[tree, source])
    if own == wanted:
        raise Failure(f"{bindgen} is missing; install the one that built {tree}, or set BINDGEN=")
    raise Failure(
        f"{tree} was built by {wanted}, and no other compiler can read its Rust metadata, "
        f"but this host has {own}; set RUSTC= to the right one"
    )


def checked(tree: Path) -> Path:
    """The absolute path of a tree that has no problem."""
    tree = tree.expanduser().resolve()
    found = problems(tree)
    if found:
        raise Failure("\n  - ".join([f"cannot build the module for {tree}:", *found]))
    return tree


def build(tree: Path) -> Path:
    """Builds the module, and returns its path."""
    tree = checked(tree)
    config = kernel.read_config(tree / ".config")
    folder = folder_for(tree)
    folder.mkdir(parents=True, exist_ok=True)
    llvm = ["LLVM=1"] if "CC_IS_CLANG" in config and not {"LLVM", "CC"} & set(os.environ) else []
    make: Command = ["make", "-C", tree, f"-j{JOBS}", f"M={CHECKOUT}", f"MO={folder}", *llvm]
    with locked(folder.with_name(f"{folder.name}.lock"), "the module"):
        if subprocess.run(
            _with_compilers(tree, config, [*make, "modules"]), check=False
        ).returncode:
            raise Failure(f"the module did not build for {tree}")
    return folder / "vnpu.ko"
