# SPDX-License-Identifier: MIT
"""tools/vm, as a user meets it. A boot takes seconds, so each guest answers several questions."""

import os
import random
import select
import signal
import subprocess
import termios
from collections.abc import Iterator
from pathlib import Path

import pytest

VM = Path(__file__).resolve().parents[2] / "vm"
# What that runs, for the tests that need not wait for it to find nothing stale.
VNPU = VM.parents[1] / os.environ.get("CARGO_TARGET_DIR", "target") / "release/vnpu"
# Only a hang reaches it.
SECONDS = 600

Run = subprocess.CompletedProcess[bytes]


def vm(options: str, script: str, *words: str, stdin: bytes = b"") -> Run:
    """Runs a shell script in a guest."""
    return run([VNPU, "vm", *options.split(), "--", "sh", "-c", script, "sh", *words], stdin=stdin)


def run(command: list[str | bytes | Path], *, cwd: Path = VM.parent, stdin: bytes = b"") -> Run:
    return subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, "GREETING": "a=b\n'ü'"},
        input=stdin,
        capture_output=True,
        timeout=SECONDS,
        check=False,
    )


def lines(run: Run) -> list[str]:
    """The output of a run that must have succeeded."""
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout.decode().splitlines()


WORDS: list[str | bytes] = ["a b", "it's", '"$x"', "", "--help", "żółć\n\\", b"\xff\xfe", "*"]
INPUT = random.Random(1).randbytes(1 << 20)
ORDINARY = """
printf '%s\\0' "$@" > words
printf %s "$GREETING" > variable
pwd > directory
cat ../beside > seen
echo guest > ../beside
touch /etc/vnpu-test 2> refusal
command -v vnpu > program
ls /dev/accel > nodes
echo complaint > /dev/stderr
cat
sleep 100000 &
exit 42
"""


WORK = "a b,c='ü\"$"


def ordinary(folder: Path) -> Run:
    (folder / WORK).mkdir()
    (folder / "beside").write_text("host")
    return run([VM, "--", "sh", "-c", ORDINARY, "sh", *WORDS], cwd=folder / WORK, stdin=INPUT)


@pytest.fixture
def work(folder: Path) -> Path:
    return folder / WORK


@pytest.mark.ahead(run=ordinary)
def test_the_status_and_the_streams_are_the_commands(result: Run) -> None:
    assert result.returncode == 42, result.stderr.decode()
    assert result.stdout == INPUT
    assert result.stderr.endswith(b"complaint\n")


@pytest.mark.ahead(run=ordinary)
def test_arguments_variables_and_the_directory_arrive_unchanged(work: Path) -> None:
    assert (work / "words").read_bytes() == b"".join(os.fsencode(word) + b"\0" for word in WORDS)
    assert (work / "variable").read_text() == "a=b\n'ü'"
    assert (work / "directory").read_text() == f"{work}\n"


@pytest.mark.ahead(run=ordinary)
def test_other_files_are_seen_and_never_changed(work: Path) -> None:
    assert (work / "seen").read_text() == "host"
    assert (work.parent / "beside").read_text() == "host"
    assert "Read-only file system" in (work / "refusal").read_text()


@pytest.mark.ahead(run=ordinary)
def test_the_guest_has_vnpu_and_a_device(work: Path) -> None:
    assert (work / "program").read_text().endswith("/vnpu\n")
    assert (work / "nodes").read_text() == "accel0\n"


@pytest.mark.ahead(run=lambda _: run([VNPU, "vm", "--", "no-such"]))
def test_a_missing_program_is_127(result: Run) -> None:
    assert (result.returncode, result.stdout) == (127, b"")
    assert b"cannot run no-such" in result.stderr


@pytest.mark.ahead(run=lambda _: vm("--timeout 0.5", "sleep 100000", stdin=INPUT))
def test_a_timeout_is_124_even_with_unread_input(result: Run) -> None:
    assert result.returncode == 124
    assert b"timed out after 0.5 s" in result.stderr


@pytest.mark.ahead(run=lambda _: vm("--backend soft", "echo c > /proc/sysrq-trigger"))
def test_a_panic_fails_the_run_and_is_shown(result: Run) -> None:
    assert (result.returncode, result.stdout) == (125, b"")
    assert b"Kernel panic" in result.stderr
    assert b"Call Trace" in result.stderr


WARNING = 'insmod "$VNPU_MODULE" devices=0 colour=red && echo loaded'


@pytest.mark.ahead(run=lambda _: vm("--no-module --strict", WARNING))
def test_strict_fails_a_successful_command_on_a_kernel_warning(result: Run) -> None:
    assert (result.returncode, result.stdout) == (125, b"loaded\n")
    assert b"kernel reported" in result.stderr
    assert b"unknown parameter 'colour'" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set colour=red", "no such setting"),
        ("--set preempt=often", "tile, command or packet"),
        ("--set mmu=none --set local_mb=0", "needs local memory"),
        ("--memory 1K", "512M or 4G"),
        ("--kmemleak", "needs --kernel debug"),
        ("--icount", "needs --backend soft"),
    ],
)
def test_bad_options_are_explained(options: str, message: str) -> None:
    refusal = run([VM, *options.split(), "--", "true"])
    assert refusal.returncode != 0
    assert message in refusal.stderr.decode()


HOT_PLUG = """
set -e
nodes() { echo "$1" $(ls /sys/class/accel | wc -l); }
echo $(nproc) $(ls /sys/class/iommu) $(cat /sys/class/accel/accel0/device/iommu_group/type)
nodes boot
vnpu vm-control suspend
vnpu vm-control suspend
cat /sys/power/suspend_stats/success
vnpu vm-control unplug 1; nodes unplugged
vnpu vm-control unplug 1 2>&1 || true
vnpu vm-control plug 1; nodes plugged
vnpu vm-control plug 1 2>&1 || true
vnpu vm-control kill 2 2>&1 || true
vnpu vm-control kill; vnpu vm-control unplug; vnpu vm-control plug; nodes replaced
vnpu vm-control reload timeout_ms=123 local_mb=2048; nodes reloaded
cat /sys/kernel/debug/accel/0000:*/timeout_ms
"""


@pytest.mark.ahead(run=lambda _: vm("--devices 2 --iommu --cpus 1 --memory 512M", HOT_PLUG))
def test_devices_come_and_go_behind_an_iommu_after_a_suspend(result: Run) -> None:
    assert lines(result) == [
        "1 dmar0 DMA",
        "boot 2",
        "2",
        "unplugged 1",
        "vnpu: device 1 is unplugged",
        "plugged 2",
        "vnpu: device 1 is plugged in; unplug it first",
        "vnpu: there is no PCI device 2",
        "replaced 2",
        "reloaded 2",
        "123",
        "123",
    ]


def count_time(_: Path) -> Run:
    work = "i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done"
    now = "${EPOCHREALTIME/[.,]}"
    timed = f"start={now}; {work}; echo $(({now} - start))"
    # The first round reads the shell's code from the host, while the guest's clock leaps.
    script = f"for round in 1 2 3; do {timed}; done"
    return vm("--backend soft --icount", 'bash -c "$1"', script)


@pytest.mark.ahead(run=count_time)
def test_counted_time_is_the_same_for_the_same_work(result: Run) -> None:
    _, first, second = map(int, lines(result))
    assert first == pytest.approx(second, rel=0.05)


def read_until(descriptor: int, wanted: bytes) -> None:
    seen = b""
    while wanted not in seen:
        assert select.select([descriptor], [], [], SECONDS)[0], seen
        data = os.read(descriptor, 4096)
        assert data, seen
        seen += data


def test_a_terminal_gets_a_shell_and_is_restored() -> None:
    master, peer = os.openpty()
    termios.tcsetwinsize(master, (31, 97))
    modes = termios.tcgetattr(peer)
    shell = {**os.environ, "SHELL": "/bin/sh", "PS1": "prompt> "}
    launcher = subprocess.Popen([VNPU, "vm"], stdin=peer, stdout=peer, stderr=peer, env=shell)
    try:
        read_until(master, b"prompt> ")
        os.write(master, b"sh -c 'stty size; exec sleep 100000'\n")
        read_until(master, b"31 97")
        os.write(master, b"\x03")
        read_until(master, b"prompt> ")
        os.write(master, b"exit 7\n")
        assert launcher.wait(SECONDS) == 7
        assert termios.tcgetattr(peer) == modes
    finally:
        launcher.kill()


@pytest.fixture
def running() -> Iterator[tuple["subprocess.Popen[bytes]", dict[str, int]]]:
    """A launcher whose command is waiting for input, and a pidfd of each child, by its kind."""
    command: list[str | Path] = [VNPU, "vm", "--", "sh", "-c", "echo up; read line"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as launcher:
        assert launcher.stdout
        read_until(launcher.stdout.fileno(), b"up\n")
        listed = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        names = {Path(f"/proc/{pid}/comm").read_text().strip(): int(pid) for pid in listed}
        assert len(names) == 2
        yield launcher, {name: os.pidfd_open(pid) for name, pid in names.items()}
        launcher.kill()


Running = tuple["subprocess.Popen[bytes]", dict[str, int]]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_no_process_outlives_the_launcher(running: Running, number: int, status: int) -> None:
    launcher, children = running
    launcher.send_signal(number)
    assert launcher.wait(SECONDS) == status
    for name, child in children.items():
        assert select.select([child], [], [], 60)[0], f"{name} lives on"


def test_a_device_that_crashes_fails_the_run(running: Running) -> None:
    launcher, children = running
    signal.pidfd_send_signal(children["vnpu-device"], signal.SIGKILL)
    assert select.select([children["vnpu-device"]], [], [], 60)[0]
    _, errors = launcher.communicate(b"go on\n", SECONDS)
    assert launcher.returncode == 125
    assert b"the process of device 0 died" in errors
