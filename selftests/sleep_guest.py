# SPDX-License-Identifier: GPL-2.0
"""Runs sleep_test in a guest that can hibernate, and prints its console.

The guest has no host files, because 9p does not survive hibernation. When it has switched itself
off, it is started again with the same disk and a new chip. Run this in the toolchain root.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

MEMORY_MB = 384
# One boot, and one more for each test that really hibernates.
BOOTS = 3
SECONDS_PER_BOOT = 1200
LAST_WORDS = "sleep_test exited with"

# The driver is loaded before the image is, as it would be by a distribution's initramfs.
INIT = f"""#!/bin/busybox sh
/bin/busybox --install /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev
mount -t debugfs debugfs /sys/kernel/debug
modprobe -a virtio_blk drm_exec drm_gpuvm
insmod /vnpu.ko devices=$soft_chips
echo /dev/vda > /sys/power/resume
echo shutdown > /sys/power/disk
mkswap /dev/vda > /dev/null; swapon /dev/vda
/sleep_test $test_arguments
echo "{LAST_WORDS} $?"
poweroff -f
"""

KERNEL_ARGUMENTS = [
    *["console=ttyS0", "loglevel=5", "panic=-1", "panic_on_warn=1", "oops=panic"],
    *["mem_sleep_default=deep", "suspend.pm_test_delay=0", "hibernate.pm_test_delay=0"],
    *["hibernate=nocompress", "kunit.enable=0", "no_console_suspend", "cryptomgr.notests"],
]


def pack(arguments: argparse.Namespace, folder: Path) -> None:
    """Makes the initramfs and the empty disk."""
    root = folder / "root"
    for name in ["bin", "dev", "proc", "sys"]:
        (root / name).mkdir(parents=True)
    modules = arguments.kernel / "lib/modules"
    shutil.copytree(modules, root / "lib/modules", symlinks=True)
    shutil.copy("/usr/bin/busybox", root / "bin")
    shutil.copy(arguments.test, root / "sleep_test")
    subprocess.run(["strip", "-g", arguments.module, "-o", root / "vnpu.ko"], check=True)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in root.rglob("*"))
    cpio: list[str | Path] = ["cpio", "--quiet", "-o", "-H", "newc", "-O", folder / "initramfs"]
    subprocess.run(cpio, input=names, text=True, cwd=root, check=True)
    with (folder / "disk").open("wb") as disk:
        disk.truncate(MEMORY_MB << 20)


@contextlib.contextmanager
def pci_chip(program: Path | None, socket: Path) -> Iterator[list[str]]:
    """Runs a new PCI device if there is a program for it, and gives QEMU's options for it."""
    if not program:
        yield []
        return
    socket.unlink(missing_ok=True)
    with subprocess.Popen([program, "--socket", socket], stdout=subprocess.PIPE) as device:
        try:
            assert device.stdout
            device.stdout.readline()
            address = {"type": "unix", "path": str(socket)}
            yield ["-device", json.dumps({"driver": "vfio-user-pci", "socket": address})]
        finally:
            device.kill()


def boot(arguments: argparse.Namespace, folder: Path) -> str:
    """Runs the machine until it switches itself off, and returns its console's output."""
    variables = [f"soft_chips={int(not arguments.device)}", f'test_arguments="{arguments.only}"']
    with pci_chip(arguments.device, folder / "socket") as chip:
        qemu = [
            *["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"],
            *["-accel", "tcg", "-cpu", "max,la57=off", "-serial", "stdio"],
            *["-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off"],
            *["-object", f"memory-backend-memfd,id=ram,size={MEMORY_MB}M,share=on"],
            *["-drive", f"file={folder}/disk,format=raw,if=virtio,cache=unsafe", *chip],
            *["-kernel", f"{arguments.kernel}/vmlinuz", "-initrd", f"{folder}/initramfs"],
            *["-append", " ".join(KERNEL_ARGUMENTS + variables)],
        ]
        console = subprocess.check_output(
            qemu, stdin=subprocess.DEVNULL, text=True, errors="replace", timeout=SECONDS_PER_BOOT
        )
    print(console, flush=True)
    return console


def main() -> int:
    """Succeeds if sleep_test has run to its end and passed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", type=Path, help="a folder with vmlinuz and lib/modules")
    parser.add_argument("module", type=Path, help="vnpu.ko")
    parser.add_argument("test", type=Path, help="sleep_test")
    parser.add_argument("--device", type=Path, help="vnpu-device [default: use a soft chip]")
    parser.add_argument("--only", default="", help="arguments for sleep_test, such as '-v NAME'")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        pack(arguments, Path(folder))
        for _ in range(BOOTS):
            console = boot(arguments, Path(folder))
            if LAST_WORDS in console or "Kernel panic" in console:
                break
    return 0 if f"{LAST_WORDS} 0" in console else 1


if __name__ == "__main__":
    sys.exit(main())
