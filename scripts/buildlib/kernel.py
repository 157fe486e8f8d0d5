# SPDX-License-Identifier: MIT
"""The two guest kernels: Debian's stock one, prepared for modules, and a debug one, built here.

Each is a folder with `build/` for Kbuild, `vmlinuz`, and `lib/modules/` for the guest's modprobe.
"""

import functools
import lzma
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import toolchain
from .cache import CHECKOUT, JOBS, Command, Failure, entry, output, run_logged, significant_lines

# Backports drops old versions, so only the series is pinned.
SERIES = "7.3"

# The stock kernel's modules that guests get, along with those that these depend on.
STOCK_MODULES = [
    *["9p", "9pnet_virtio", "virtio_pci", "virtio_console", "overlay"],
    *["drm", "drm_exec", "drm_gpuvm"],
    *["brd", "configfs", "fuse", "loop", "udmabuf", "vgem", "virtio_blk", "zram"],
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
        return ["make", "-C", source(), f"O={self.build}", f"-j{JOBS}", *self.variables, *arguments]

    def run_make(self, title: str, *arguments: str) -> None:
        """Runs this kernel's make, showing progress."""
        run_logged(title, toolchain.inside(self.make(*arguments)), self.folder / "make.log")


@functools.cache
def _packages() -> Path:
    """The source, image and modules of the newest stock kernel of the series, unpacked."""

    def make(folder: Path) -> None:
        state = folder / "apt"
        (state / "lists/partial").mkdir(parents=True)
        (state / "sources.list").write_text(toolchain.backports_source() + "\n")
        (state / "status").touch()
        settings = {
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::Etc::trusted": toolchain.keyring(),
            "APT::Sandbox::User": "root",
            "Acquire::Retries": 3,
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        log = folder / "download.log"
        run_logged("reading Debian's backports", ["apt-get", *options, "update"], log)
        headers = output(["apt-cache", *options, "pkgnames", f"linux-headers-{SERIES}."]).split()
        release = newest_release(headers)
        shown = output(["apt-cache", *options, "show", f"linux-headers-{release}"])
        version = re.findall(r"^Version: (.*)", shown, re.MULTILINE)[0]
        names = [f"linux-{part}-{release}" for part in ["base", "headers", "binary-unsigned"]]
        names += [f"linux-modules-{release}", f"linux-source-{SERIES}"]
        download = ["apt-get", *options, "download", *(f"{name}={version}" for name in names)]
        run_logged(f"downloading Linux {release}", download, log, cwd=state)
        for package in state.glob("*.deb"):
            run_logged(f"unpacking {package.name}", ["dpkg-deb", "-x", package, folder], log)
        archive = folder / f"usr/src/linux-source-{SERIES}.tar.xz"
        untar: Command = ["tar", "--no-same-owner", "-I", "xz -T0", "-xf", archive, "-C", folder]
        run_logged("unpacking the kernel's source", toolchain.inside(untar), log)
        archive.unlink()
        shutil.rmtree(state)
        (folder / "release").write_text(release)

    return entry("linux", f"a copy of Linux {SERIES}", [SERIES], make)


def newest_release(headers: list[str]) -> str:
    """Picks the newest plain amd64 release from the names of header packages."""
    found = (re.fullmatch(r"linux-headers-([\d.]+\+deb[\d.+]+-amd64)", name) for name in headers)
    releases = [match[1] for match in found if match]
    if not releases:
        raise Failure(
            f"Debian's backports no longer hold Linux {SERIES}; "
            "raise SERIES in scripts/buildlib/kernel.py"
        )
    return max(releases, key=lambda release: [int(part) for part in re.findall(r"\d+", release)])


def source() -> Path:
    """The kernel's source tree, which stays clean."""
    return _packages() / f"linux-source-{SERIES}"


def read_config(path: Path) -> dict[str, str]:
    """The options that a .config or a fragment sets, without the CONFIG_ prefix."""
    pairs = re.findall(r"^CONFIG_(\w+)=(.*)", path.read_text(), re.MULTILINE)
    return {name: value.strip('"') for name, value in pairs}


def dropped_options(wanted: dict[str, str], got: dict[str, str]) -> list[str]:
    """The wanted options that Kconfig changed, which it does in silence."""
    return [f"{name}={value}" for name, value in wanted.items() if got.get(name, "n") != value]


def _copy_stock_modules(kernel: Kernel, release: str) -> None:
    """Copies STOCK_MODULES uncompressed: xz is slow in an emulated guest."""
    origin = _packages() / "usr/lib/modules" / release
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
    packages = _packages()
    release = (packages / "release").read_text()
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
        shutil.copy(packages / f"usr/lib/modules/{release}/vmlinuz.unsigned", folder / "vmlinuz")
        _copy_stock_modules(kernel, release)

    recipe = [release, *toolchain.compilers(), *STOCK_MODULES]
    return Kernel("stock", entry("stock", "the stock kernel", recipe, make), variables)


def _configure_debug(kernel: Kernel, fragment: Path, hidden: list[str]) -> None:
    kernel.build.mkdir(exist_ok=True)
    # The top Kconfig cannot be sourced, because it holds `mainmenu`, so extend a copy.
    top = (source() / "Kconfig").read_text()
    (kernel.build / "Kconfig.vnpu").write_text("\n".join([top, *hidden, ""]))
    kernel.run_make("configuring the debug kernel", "tinyconfig")
    config = kernel.build / ".config"
    wanted = read_config(fragment)
    # Of two lines for one option the later wins.
    lines = [f"CONFIG_{name}={value}\n" for name, value in wanted.items()]
    config.write_text(config.read_text() + "".join(lines))
    kernel.run_make("configuring the debug kernel", "olddefconfig")
    dropped = dropped_options(wanted, read_config(config))
    if dropped:
        raise Failure(f"Kconfig dropped these options of {fragment}: {' '.join(dropped)}")


@functools.cache
def debug() -> Kernel:
    """A small kernel with every checker on. KASAN works with Rust only under clang."""
    fragment = CHECKOUT / "scripts/debug.config"
    hidden = significant_lines(CHECKOUT / "scripts/debug.kconfig")

    def at(folder: Path) -> Kernel:
        return Kernel("debug", folder, ("LLVM=1", f"KBUILD_KCONFIG={folder}/build/Kconfig.vnpu"))

    def make(folder: Path) -> None:
        kernel = at(folder)
        _configure_debug(kernel, fragment, hidden)
        kernel.run_make("building the debug kernel (about 15 minutes)", "bzImage", "modules")
        kernel.run_make("installing its modules", f"INSTALL_MOD_PATH={folder}", "modules_install")
        shutil.copy(kernel.build / "arch/x86/boot/bzImage", folder / "vmlinuz")

    release = (_packages() / "release").read_text()
    recipe = [release, *toolchain.compilers(), *sorted(significant_lines(fragment)), *hidden]
    return at(entry("debug", "the debug kernel", recipe, make, resumable=True))


KERNELS = {"stock": stock, "debug": debug}
