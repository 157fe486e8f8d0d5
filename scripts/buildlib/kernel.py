# SPDX-License-Identifier: MIT
"""The guests' kernels: Debian's stock one, prepared for modules, and those that are built here.

Each is a folder with `build/` for Kbuild, `lib/modules/` for the guest's modprobe, and the kernel
itself: `vmlinuz` for QEMU, or the program `linux` for User-Mode Linux.
"""

import functools
import lzma
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import linux, toolchain
from .cache import CHECKOUT, JOBS, Command, Failure, entry, output, run_logged, significant_lines

FRAGMENTS = CHECKOUT / "scripts/kernels"

# The stock kernel's modules that guests get, along with those that these depend on.
STOCK_MODULES = [
    *["9p", "9pnet_virtio", "virtio_pci", "virtio_console", "overlay"],
    *["drm", "drm_exec", "drm_gpuvm"],
    *["aer_inject", "brd", "configfs", "fuse", "loop", "udmabuf", "vgem", "virtio_blk", "zram"],
]


@dataclass(frozen=True)
class Kernel:
    """A kernel that modules can be built for and guests can boot."""

    name: str
    folder: Path
    variables: tuple[str, ...]

    @property
    def build(self) -> Path:
        """Kbuild's output folder, which is the KDIR of an external module."""
        return self.folder / "build"

    def make(self, *arguments: str) -> Command:
        """The command that runs this kernel's make, to be run in the toolchain root."""
        folders: Command = ["-C", linux.source(), f"O={self.build}"]
        return ["make", *folders, f"-j{JOBS}", *self.variables, *arguments]

    def run_make(self, title: str, *arguments: str) -> None:
        """Runs this kernel's make, showing progress."""
        run_logged(title, toolchain.inside(self.make(*arguments)), self.folder / "make.log")


def read_config(path: Path) -> dict[str, str]:
    """The options that a .config or a fragment sets, without the CONFIG_ prefix."""
    pairs = re.findall(r"^CONFIG_(\w+)=(.*)", path.read_text(), re.MULTILINE)
    return {name: value.strip('"') for name, value in pairs}


def dropped_options(wanted: dict[str, str], got: dict[str, str]) -> list[str]:
    """The wanted options that Kconfig changed, which it does in silence."""
    return [f"{name}={value}" for name, value in wanted.items() if got.get(name, "n") != value]


def _copy_stock_modules(kernel: Kernel, release: str) -> None:
    """Copies STOCK_MODULES uncompressed: xz is slow in an emulated guest."""
    origin = linux.packages() / "usr/lib/modules" / release
    target = kernel.folder / "lib/modules" / release
    (target / "kernel").mkdir(parents=True)
    files = {path.name.split(".")[0].replace("-", "_"): path for path in origin.rglob("*.ko.xz")}
    pending, seen = list(STOCK_MODULES), set()
    while pending:
        name = pending.pop().replace("-", "_")
        # A module with no file is built in.
        if name in files and name not in seen:
            seen.add(name)
            image = lzma.decompress(files[name].read_bytes())
            (target / "kernel" / files[name].stem).write_bytes(image)
            depends = re.findall(rb"\0depends=([\w,-]*)\0", image)
            pending += b",".join(depends).decode().split(",")
    for index in ["modules.builtin", "modules.builtin.modinfo", "modules.order"]:
        shutil.copy(origin / index, target)
    output(toolchain.inside(["depmod", "-b", kernel.folder, release]))


@functools.cache
def stock() -> Kernel:
    """Debian's kernel. Its headers lack the Rust metadata, which `modules_prepare` makes again."""
    packages, release = linux.packages(), linux.release()
    variables = (f"KERNELRELEASE={release}",)

    def make(folder: Path) -> None:
        kernel = Kernel("stock", folder, variables)
        headers = packages / f"usr/src/linux-headers-{release}"
        built_by = read_config(headers / ".config")["RUSTC_VERSION_TEXT"]
        if built_by not in toolchain.compilers():
            raise Failure(
                f"Linux {release} was built by {built_by}, but the toolchain has "
                f"{toolchain.compilers()[0]}; remove {toolchain.root().parent} and {packages}"
            )
        kernel.build.mkdir()
        for name in [".config", "Module.symvers"]:
            shutil.copy(headers / name, kernel.build)
        kernel.run_make("preparing the stock kernel", "olddefconfig", "modules_prepare")
        image = folder / "vmlinuz"
        shutil.copy(packages / f"usr/lib/modules/{release}/vmlinuz.unsigned", image)
        # An emulated guest takes seconds to unpack it, so most boot this.
        unpack = [linux.source() / "scripts/extract-vmlinux", image, folder / "vmlinux"]
        output(toolchain.inside(["sh", "-c", 'sh "$0" "$1" > "$2"', *unpack]))
        _copy_stock_modules(kernel, release)

    recipe = [release, *toolchain.compilers(), *STOCK_MODULES, "vmlinux"]
    return Kernel("stock", entry("stock", "the stock kernel", recipe, make), variables)


def _configure(kernel: Kernel, wanted: dict[str, str], hidden: list[str]) -> None:
    title = f"configuring the {kernel.name} kernel"
    kernel.build.mkdir(exist_ok=True)
    # The top Kconfig cannot be sourced, because it holds `mainmenu`, so extend a copy.
    top = (linux.source() / "Kconfig").read_text()
    (kernel.build / "Kconfig.vnpu").write_text("\n".join([top, *hidden, ""]))
    kernel.run_make(title, "tinyconfig")
    config = kernel.build / ".config"
    # Of two lines for one option the later wins.
    lines = [f"CONFIG_{name}={value}\n" for name, value in wanted.items()]
    config.write_text(config.read_text() + "".join(lines))
    kernel.run_make(title, "olddefconfig")
    dropped = dropped_options(wanted, read_config(config))
    if dropped:
        raise Failure(f"Kconfig dropped these options of {FRAGMENTS}: {' '.join(dropped)}")


def _built(
    name: str,
    fragments: list[str],
    build: Callable[[Kernel], None],
    variables: Sequence[str] = (),
    inputs: Sequence[str] = (),
) -> Kernel:
    """A kernel that `build` makes from tinyconfig and `fragments`, and from any other `inputs`.

    It is built by clang, as KASAN works with Rust under no other compiler.
    """
    wanted: dict[str, str] = {}
    for fragment in ["common", *fragments]:
        wanted |= read_config(FRAGMENTS / f"{fragment}.config")
    hidden = significant_lines(CHECKOUT / "scripts/debug.kconfig")

    def at(folder: Path) -> Kernel:
        kconfig = f"KBUILD_KCONFIG={folder}/build/Kconfig.vnpu"
        return Kernel(name, folder, ("LLVM=1", kconfig, *variables))

    def make(folder: Path) -> None:
        kernel = at(folder)
        _configure(kernel, wanted, hidden)
        build(kernel)
        kernel.run_make("installing its modules", f"INSTALL_MOD_PATH={folder}", "modules_install")

    options = sorted(f"{option}={value}" for option, value in wanted.items())
    recipe = [linux.release(), *toolchain.compilers(), *options, *hidden, *inputs]
    return at(entry(name, f"the {name} kernel", recipe, make, resumable=True))


@functools.cache
def debug() -> Kernel:
    """A small kernel for QEMU, with every checker on."""

    def build(kernel: Kernel) -> None:
        kernel.run_make("building the debug kernel (about 15 minutes)", "bzImage", "modules")
        shutil.copy(kernel.build / "arch/x86/boot/bzImage", kernel.folder / "vmlinuz")

    return _built("debug", ["checkers", "qemu"], build)


def _user_mode(name: str, fragments: list[str], minutes: int) -> Kernel:
    """User-Mode Linux, linked with the wrappers of scripts/kernels/uml/."""
    folder = FRAGMENTS / "uml"
    sources, sections = sorted(folder.glob("*.c")), folder / "sections.lds"
    text = "".join(path.read_text() for path in sorted(folder.iterdir()))
    # The kernel's own Makefile wraps the first three.
    wrapped = ["malloc", "free", "calloc", *re.findall(r"^\w.*\b__wrap_(\w+)\(", text, re.M)]

    def build(kernel: Kernel) -> None:
        title = f"building the {name} kernel (about {minutes} minutes)"
        objects = [f"{source.stem}.o" for source in sources]
        kernel.run_make(title, "prepare")
        kernel.run_make(title, f"M={folder}", f"MO={kernel.build}/wrappers", *objects)
        link = [f"-Wl,--wrap,{function}" for function in wrapped]
        link += [f"-Wl,-T,{sections}", *(f"wrappers/{file}" for file in objects)]
        # With a frame pointer on its stack, the stub would return from a signal to garbage.
        stub = "CFLAGS_stub.o=$(CFLAGS_NO_HARDENING) -fomit-frame-pointer"
        kernel.run_make(title, f"LINK_WRAPS={' '.join(link)}", stub, "vmlinux", "modules")
        strip: Command = ["llvm-strip", "-o", kernel.folder / "linux", kernel.build / "vmlinux"]
        output(toolchain.inside(strip))

    return _built(name, ["uml", *fragments], build, ["ARCH=um"], [text])


@functools.cache
def uml() -> Kernel:
    """The kernel of `--machine uml`."""
    return _user_mode("uml", [], 10)


@functools.cache
def uml_debug() -> Kernel:
    """The same with every checker on, which only `make soak` needs."""
    return _user_mode("uml-debug", ["checkers"], 15)


KERNELS = {"stock": stock, "debug": debug, "uml": uml, "uml-debug": uml_debug}
