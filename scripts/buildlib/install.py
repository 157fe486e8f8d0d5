# SPDX-License-Identifier: MIT
"""Installs what `make` has built. It builds nothing, as it often runs under sudo."""

import os
import re
import shutil
from pathlib import Path

from . import tree
from .cache import CHECKOUT, Failure, output
from .tools import RELEASE

DESTDIR = os.environ.get("DESTDIR", "")
LIBRARIES = "usr/lib/x86_64-linux-gnu"
# What `vnpu vm` takes from the toolchain root.
GUEST_PROGRAMS = ["usr/bin/qemu-system-x86_64", "usr/bin/kmod"]
GUEST_FILES = [
    "usr/bin/busybox",
    f"{LIBRARIES}/ld-linux-x86-64.so.2",
    "usr/share/qemu/kvmvapic.bin",
    "usr/share/qemu/linuxboot_dma.bin",
    "usr/share/qemu/pvh.bin",
    "usr/share/seabios/bios-256k.bin",
]


def _copy(source: Path, target: Path) -> None:
    if not source.exists():
        raise Failure(f"{source} is missing; run the same make without `install` first")
    target.parent.mkdir(parents=True, exist_ok=True)
    # A running program cannot be overwritten.
    target.unlink(missing_ok=True)
    shutil.copy(source, target)


def _link(link: Path, target: str) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def _guest(home: Path) -> None:
    """Copies the stock guests' parts, so that they need neither the checkout nor the cache."""
    built = RELEASE / "guest"
    shutil.rmtree(home, ignore_errors=True)
    images = {"stock": ["vmlinux", "vmlinuz"]}
    # `make` alone builds no kernel.
    if (built / "uml").exists():
        images["uml"] = ["linux"]
    for kernel, files in images.items():
        for name in ["vnpu.ko", *(f"kernel/{file}" for file in files)]:
            _copy(built / kernel / name, home / kernel / name)
        modules = Path(kernel, "kernel/lib")
        # Kbuild leaves a link to its whole output among the modules.
        shutil.copytree(built / modules, home / modules, ignore=shutil.ignore_patterns("build"))

    root = (built / "toolchain").resolve()
    names = {*GUEST_PROGRAMS, *GUEST_FILES}
    for program in GUEST_PROGRAMS:
        loader = root / LIBRARIES / "ld-linux-x86-64.so.2"
        listed = output([loader, "--library-path", root / LIBRARIES, "--list", root / program])
        names |= {f"{LIBRARIES}/{name}" for name in re.findall(r"^\s*(lib\S+) =>", listed, re.M)}
    for name in names:
        _copy(root / name, home / "toolchain" / name)


def programs(home: Path) -> None:
    """Copies `vnpu`, and what it looks for beside itself, for `make install` and the wheel."""
    libraries = [f"libvnpu_{name}.so" for name in ["cuda", "onnxruntime", "opencl"]]
    for name in ["vnpu", "vnpu-device", *libraries]:
        _copy(RELEASE / name, home / name)
    _guest(home / "guest")


def tools(prefix: Path) -> None:
    """Installs the programs, the libraries and their headers, a guest, and the udev rule."""
    top = Path(f"{DESTDIR}{prefix}").resolve()
    home = top / "lib/vnpu"
    programs(home)
    for name in ["vnpu", "vnpu-device"]:
        _link(top / "bin" / name, f"../lib/vnpu/{name}")
    _link(home / "libvnpu.so", "../libvnpu.so.0")
    c_api = ["make", "-C", str(CHECKOUT / "tools/libvnpu/c"), f"BUILT={RELEASE}", "install"]
    output([*c_api, "DESTDIR=", f"PREFIX={top}"])
    _copy(CHECKOUT / "uapi/vnpu_accel.h", top / "include/vnpu_accel.h")
    _copy(CHECKOUT / "scripts/70-vnpu.rules", top / "lib/udev/rules.d/70-vnpu.rules")
    # The loader reads only /etc. With a prefix of their own, users name its folder to the loader.
    is_system = prefix in map(Path, ["/usr", "/usr/local"])
    vendors = (Path(f"{DESTDIR}/") if is_system else top) / "etc/OpenCL/vendors"
    vendors.mkdir(parents=True, exist_ok=True)
    (vendors / "vnpu.icd").write_text(f"{prefix.resolve()}/lib/vnpu/libvnpu_opencl.so\n")
    if not DESTDIR and not os.geteuid():
        output(["ldconfig"])


def module(kernel_tree: Path) -> None:
    """Installs the module that `make KDIR=` built."""
    kernel_tree = tree.checked(kernel_tree)
    release = tree.release(kernel_tree)
    installed = Path(f"{DESTDIR}/lib/modules/{release}/updates/vnpu.ko")
    _copy(tree.folder_for(kernel_tree) / "vnpu.ko", installed)
    if not DESTDIR:
        output(["depmod", release])
