# SPDX-License-Identifier: MIT
"""One device, through `vnpu info` and `vnpu inject`."""

import json
import os
from typing import Any

from ._files import ask


class Device:
    """Device N, accelN, a path or a bus address; by default that of VNPU_DEVICE, or the first."""

    def __init__(self, name: int | str | None = None) -> None:
        name = os.environ.get("VNPU_DEVICE") or None if name is None else name
        chosen = [] if name is None else [f"--device={name}"]
        #: Such as 0000:01:00.0 or vnpu.0. It stays the same if the device is unplugged and plugged.
        self.bus_address: str = json.loads(ask("info", "--json", *chosen))[0]["parent"]

    def __repr__(self) -> str:
        return f"vnpu.Device({self.bus_address!r})"

    @property
    def node(self) -> str:
        """The device's file now, such as /dev/accel/accel0."""
        return str(self.info()["path"])

    def info(self) -> dict[str, Any]:
        """The device's object in `vnpu info --json`."""
        info: dict[str, Any] = json.loads(ask("info", "--json", "--device", self.bus_address))[0]
        return info

    def counters(self) -> dict[str, int]:
        """`jobs_completed`, `jobs_failed`, `hangs` and the rest, since the driver was bound."""
        return dict(self.info()["statistics"])

    def _inject(self, *arguments: str) -> str:
        return ask("inject", "--device", self.bus_address, *arguments)

    def inject(
        self,
        fault: str,
        *,
        job: int | None = None,
        count: int | None = None,
        pid: int | None = None,
        value: int | None = None,
        timeout_ms: int | None = None,
        nth: int | None = None,
        call: str | None = None,
        errno: int | str | None = None,
        stall_ms: int | None = None,
        uncorrectable: bool = False,
        aer: bool = False,
    ) -> None:
        """Makes the device misbehave, as `vnpu inject` does with the same options."""
        options = {
            **{"job": job, "nth": nth, "count": count, "pid": pid, "value": value},
            **{"call": call, "errno": errno, "stall-ms": stall_ms, "timeout-ms": timeout_ms},
        }
        words = [f"--{key}={it}" for key, it in options.items() if it is not None]
        self._inject(fault, *words, *["--uncorrectable"] * uncorrectable, *["--aer"] * aer)

    def pending_faults(self) -> list[str]:
        """The injected faults that have not struck."""
        return self._inject("--list").splitlines()

    def clear_faults(self, *, timeout_ms: int | None = None) -> None:
        """Forgets them, and sets the timeout if one is given."""
        self._inject("--clear", *([] if timeout_ms is None else [f"--timeout-ms={timeout_ms}"]))
