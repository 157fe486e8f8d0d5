# SPDX-License-Identifier: MIT
"""A PCI device whose process is paused, killed or left without a driver."""

import select
import signal
import time
from pathlib import Path

import pytest
from guests import Guest, Run, lines, started

# `busy SECONDS LINE...` starts the clients that these lines of a mix describe, and returns once
# their jobs run.
BUSY = """
busy() {
    seconds=$1; shift
    printf '%s\\n' "seconds = $seconds" '[[client]]' "$@" > mix.toml
    vnpu load mix.toml > /dev/null 2> errors &
    until grep -qs 'drm-engine-compute:[[:space:]]*[1-9]' /proc/$!/fdinfo/*; do
        kill -0 $! || { cat errors >&2; exit 1; }
    done
}
"""

PAUSED = f"""{BUSY}
# The kernel takes twice this many seconds for a lock-up.
echo 3 > /proc/sys/kernel/watchdog_thresh
for paused in device both; do
    # Jobs this long keep the engine busy all the time.
    busy 3 matmul=1024
    echo "pause $paused"
    # Each read is a request to the device, which QEMU waits for.
    until [ -e "$paused" ]; do head -c 4 /sys/class/accel/accel0/device/config > /dev/null; done
    wait $! || {{ cat errors >&2; exit 1; }}
done
vnpu demo > /dev/null && echo works
"""


def pause(*processes: int) -> None:
    """Stops them for longer than QEMU's usual timeout, the driver's, and the kernel's watchdog."""
    for process in processes:
        signal.pidfd_send_signal(process, signal.SIGSTOP)
    time.sleep(7)
    for process in processes:
        signal.pidfd_send_signal(process, signal.SIGCONT)


def pause_while_busy(folder: Path) -> Run:
    with started(folder, "--strict --timeout 300 --set timeout_ms=2000", PAUSED) as guest:
        guest.expect(b"pause device\n")
        qemu, device = guest.children()
        pause(device)
        (folder / "device").touch()
        guest.expect(b"pause both\n")
        pause(qemu, device)
        (folder / "both").touch()
        return guest.finish()


@pytest.mark.ahead(run=pause_while_busy)
def test_a_pause_of_the_device_or_the_whole_machine_is_no_fault(result: Run) -> None:
    assert (lines(result), result.stderr) == (["works"], b"")


KILLED = f"""{BUSY}
device=/sys/bus/pci/devices/$(basename /sys/bus/pci/drivers/vnpu/0000:*)
replace() {{ vnpu vm-control unplug && vnpu vm-control plug || exit; }}

busy 300 count=5 memory_mb=6
vnpu vm-control kill
wait $!; cp errors paging
replace

echo 0 > $device/power/autosuspend_delay_ms
until grep -q suspended $device/power/runtime_status; do :; done
vnpu vm-control kill
vnpu demo > /dev/null 2> sleeping
replace

# A second chip, so that the module drives something.
rmmod vnpu; insmod "$VNPU_MODULE" devices=1
echo ${{device##*/}} > /sys/bus/pci/drivers/vnpu/unbind
echo 0 > $device/msi_bus
echo ${{device##*/}} 2> /dev/null > /sys/bus/pci/drivers/vnpu/bind
vnpu doctor > unprobed; echo "doctor $?"
echo 1 > $device/msi_bus
eval "$(sed -n 's/.*bind it with `\\(.*\\)`/\\1/p' unprobed)"
vnpu doctor > /dev/null; echo "doctor $?"
echo vnpu.0 > /sys/bus/platform/drivers/vnpu/unbind
vnpu doctor > unbound; echo "doctor $?"
"""


def kill_and_unbind(folder: Path) -> Run:
    with started(folder, "--iommu --timeout 300 --set local_mb=16", KILLED) as guest:
        return guest.finish()


@pytest.mark.ahead(run=kill_and_unbind)
def test_a_kill_while_clients_page_fails_only_them(result: Run, folder: Path) -> None:
    assert (result.returncode, result.stderr) == (0, b"")
    assert "the device is gone" in (folder / "paging").read_text()


@pytest.mark.ahead(run=kill_and_unbind)
def test_a_job_on_a_chip_that_was_killed_in_its_sleep_finds_it_gone(folder: Path) -> None:
    assert "the device is gone" in (folder / "sleeping").read_text()


@pytest.mark.ahead(run=kill_and_unbind)
def test_the_doctor_fails_on_an_unbound_chip_and_says_why(result: Run, folder: Path) -> None:
    assert lines(result) == ["doctor 1", "doctor 0", "doctor 1"]
    unprobed, unbound = (
        next(line for line in (folder / name).read_text().splitlines() if "PROBLEM" in line)
        for name in ["unprobed", "unbound"]
    )
    assert "not bound" in unprobed and "probe with driver vnpu failed" in unprobed
    assert "vnpu.0" in unbound and "no failed probe" in unbound


def crash(guest: Guest) -> None:
    """Kills the device's process while QEMU waits for its reply."""
    _, device = guest.children()
    signal.pidfd_send_signal(device, signal.SIGSTOP)
    guest.send(b"\n")
    assert guest.launcher.stdout
    # No output comes while QEMU waits, and nothing else tells that it has begun to.
    assert not select.select([guest.launcher.stdout], [], [], 2)[0]
    signal.pidfd_send_signal(device, signal.SIGKILL)


CRASHED = """
echo on > /sys/class/accel/accel0/device/power/control
echo up; read line
od -An -tx1 -N2 /sys/class/accel/accel0/device/config
vnpu demo > /dev/null
"""


def crash_in_a_request(folder: Path) -> Run:
    with started(folder, "--timeout 300", CRASHED) as guest:
        guest.expect(b"up\n")
        crash(guest)
        return guest.finish()


@pytest.mark.ahead(run=crash_in_a_request)
def test_a_device_that_crashes_is_dead_to_the_guest_and_fails_the_run(result: Run) -> None:
    assert (result.returncode, result.stdout) == (125, b" ff ff\n"), result.stderr.decode()
    assert b"the device is gone" in result.stderr
    assert b"the process of device 0 died" in result.stderr
