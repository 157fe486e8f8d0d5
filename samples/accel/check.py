# SPDX-License-Identifier: GPL-2.0
"""Uses the sample driver through its ioctls, and checks what it does. Load the module first."""

import errno
import fcntl
import mmap
import os
import select
import struct
from collections.abc import Callable
from pathlib import Path


def open_driver(name: str, kind: str, nodes: str) -> int:
    """Opens the node whose parent device has this name."""
    folders = Path("/sys/class", kind).glob(nodes)
    node = next(it.name for it in folders if (it / "device").resolve().name == name)
    return os.open(f"/dev/{'dri' if kind == 'drm' else kind}/{node}", os.O_RDWR)


def ioctl(fd: int, number: int, layout: str, *fields: int) -> tuple[int, ...]:
    """Makes a DRM ioctl, and returns the fields as the kernel left them."""
    data = struct.pack(layout, *fields)
    return struct.unpack(layout, fcntl.ioctl(fd, 0xC0006400 | len(data) << 16 | number, data))


def error_of(call: Callable[[], object]) -> int | None:
    """The errno with which a call fails."""
    try:
        call()
    except OSError as error:
        return error.errno
    return None


class Client:
    """An open file, with one mapped page."""

    def __init__(self) -> None:
        self.fd = open_driver("accel_sample", "accel", "accel*")
        _, self.buffer, offset = ioctl(self.fd, 0x40, "IIQ", 4096, 0, 0)
        self.page = mmap.mmap(self.fd, 4096, offset=offset)

    def syncobj(self, sync_file: int | None = None) -> int:
        """A new syncobj, which holds the fence of a sync_file if one is given."""
        handle, _ = ioctl(self.fd, 0xBF, "II", 0, 0)
        if sync_file is not None:
            ioctl(self.fd, 0xC2, "IIiI", handle, 1, sync_file, 0)
        return handle

    def store(self, offset: int, value: int, after: int = 0) -> int:
        """Submits a job, and returns its syncobj."""
        done = self.syncobj()
        ioctl(self.fd, 0x41, "IIIIQ", self.buffer, offset, after, done, value)
        return done

    def sync_file(self, syncobj: int) -> int:
        """A descriptor for a syncobj's fence."""
        return ioctl(self.fd, 0xC1, "IIiI", syncobj, 1, 0, 0)[2]


def status(sync_file: int, *, wait: bool = True) -> int:
    """1 once a fence has signalled with no error, 0 before, and else the negative errno."""
    if wait:
        assert select.select([sync_file], [], [], 60)[0], "the fence never signalled"
    return int(struct.unpack_from("i", fcntl.ioctl(sync_file, 0xC0383E04, bytes(56)), 32)[0])


def gate() -> tuple[int, Callable[[], object]]:
    """A sync_file of vgem's, and a function that signals it."""
    vgem = open_driver("vgem", "drm", "card*")
    buffer = ioctl(vgem, 0xB2, "IIIIIIQ", 1, 1024, 32, 0, 0, 0, 0)[4]
    fence = ioctl(vgem, 0x41, "IIII", buffer, 1, 0, 0)[2]
    dma_buf = ioctl(vgem, 0x2D, "IIi", buffer, 0, 0)[2]
    _, sync_file = struct.unpack("Ii", fcntl.ioctl(dma_buf, 0xC0086202, struct.pack("Ii", 1, 0)))
    return sync_file, lambda: ioctl(vgem, 0x42, "II", fence, 0)


def main() -> None:
    """Fails with an assertion at the first thing that is wrong."""
    client = Client()
    assert status(client.sync_file(client.store(8, 0x42))) == 1
    assert client.page[:10] == bytes(8) + b"\x42\x00"
    assert status(client.sync_file(client.store(4092, 1))) == -errno.EINVAL
    assert error_of(lambda: client.store(0, 1, after=999)) == errno.ENOENT
    assert error_of(lambda: ioctl(client.fd, 0x40, "IIQ", 100, 0, 0)) == errno.EINVAL
    dma_buf = ioctl(client.fd, 0x2D, "IIi", client.buffer, os.O_RDWR, 0)[2]
    assert mmap.mmap(dma_buf, 4096)[8] == 0x42

    closed, open_gate = gate()
    held = client.sync_file(client.store(0, 7, after=client.syncobj(closed)))
    doomed = Client()
    cancelled = doomed.sync_file(doomed.store(0, 7, after=doomed.syncobj(closed)))
    doomed.page.close()
    os.close(doomed.fd)
    assert status(cancelled) == -errno.ECANCELED
    assert (status(held, wait=False), client.page[0]) == (0, 0)
    open_gate()
    assert (status(held), client.page[0]) == (1, 7)
    print("the sample driver works")


if __name__ == "__main__":
    main()
