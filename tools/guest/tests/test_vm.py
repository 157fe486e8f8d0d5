# SPDX-License-Identifier: MIT
"""tools/vm, as a user meets it. A boot takes seconds, so each guest answers several questions."""

import fcntl
import os
import random
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from guests import SECONDS, VM, VNPU, Run, command, lines, read_until, run, started, vm

WORDS: list[str | bytes] = ["a b", "it's", '"$x"', "", "--help", "żółć\n\\", b"\xff\xfe", "*"]
INPUT = random.Random(1).randbytes(1 << 20)
ORDINARY = """
printf '%s\\0' "$@" > words
printf %s "$GREETING" > variable
pwd > directory
cat ../beside > seen
echo guest > ../beside
for number in 1 2 3 4 5 6 7 8; do echo guest > ../shared$number/file; done
getent hosts "$(uname -n)" > address
for mode in 4755 2755; do touch privileged$mode; chmod $mode privileged$mode; done 2> /dev/null
mknod node c 1 3 2> /dev/null
mkdir team/new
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
    (folder / WORK / "team").mkdir()
    (folder / WORK / "team").chmod(0o2775)
    options = ["--private-tmp"]
    # More than fit behind one of QEMU's root ports.
    for number in range(1, 9):
        (folder / f"shared{number}").mkdir()
        options += ["--write", f"../shared{number}"]
    words: list[str | bytes | Path] = [VM, *options, "--", "sh", "-c", ORDINARY, "sh", *WORDS]
    return run(words, cwd=folder / WORK, stdin=INPUT)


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
def test_write_shares_further_folders(folder: Path) -> None:
    assert [path.read_text() for path in folder.glob("shared*/file")] == ["guest\n"] * 8


@pytest.mark.ahead(run=ordinary)
def test_the_guests_name_resolves(work: Path) -> None:
    assert (work / "address").read_text().split() == ["127.0.1.1", "vnpu"]


@pytest.mark.ahead(run=ordinary)
def test_nothing_is_left_that_gives_roots_privileges(work: Path) -> None:
    first, second = ((work / f"privileged{mode}").stat() for mode in [4755, 2755])
    assert not any(file.st_uid == 0 and file.st_mode & 0o6000 for file in [first, second])
    assert first.st_gid == os.getegid()
    assert not (work / "node").exists()
    assert (work / "team/new").is_dir()


@pytest.mark.ahead(run=ordinary)
def test_the_guest_has_vnpu_and_a_device(work: Path) -> None:
    assert (work / "program").read_text().endswith("/vnpu\n")
    assert (work / "nodes").read_text() == "accel0\n"


@pytest.mark.ahead(run=lambda _: run([VNPU, "vm", "--", "no-such"]))
def test_a_missing_program_is_127(result: Run) -> None:
    assert (result.returncode, result.stdout) == (127, b"")
    assert b"cannot run no-such" in result.stderr


# Writes to two logs that stay open: one in the working directory, and the one that $1 names.
LOGS = 'exec 3> log 4> "$1"; echo here >&3; echo there >&4'
# Leaves a task in uninterruptible sleep: a parent that waits for its child of vfork().
BLOCK = f"""{sys.executable} -S -c '
import os
os.mkfifo("/run/never")
stall = (os.POSIX_SPAWN_OPEN, 0, "/run/never", 0, 0)
os.posix_spawn("/bin/true", ["true"], {{}}, file_actions=[stall])
'"""


def time_out(folder: Path) -> tuple[Run, bytes]:
    with tempfile.NamedTemporaryFile(dir="/tmp") as log:
        words = command("--timeout 15 --strict", f"{LOGS}; {BLOCK}", log.name)
        return run(words, cwd=folder, stdin=INPUT), log.read()


@pytest.mark.ahead(run=time_out)
def test_a_timeout_is_124_even_with_unread_input(result: tuple[Run, bytes]) -> None:
    assert result[0].returncode == 124
    assert b"timed out after 15 s" in result[0].stderr


@pytest.mark.ahead(run=time_out)
def test_a_timeout_shows_the_blocked_tasks(result: tuple[Run, bytes]) -> None:
    assert re.search(rb"task:python.* state:D.*kernel_clone", result[0].stderr, re.DOTALL)


@pytest.mark.ahead(run=time_out)
def test_open_files_outlast_a_timeout(result: tuple[Run, bytes], folder: Path) -> None:
    assert ((folder / "log").read_text(), result[1]) == ("here\n", b"there\n")


def unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def through_non_blocking_pipes(_: Path) -> tuple[int, bytes, bytes]:
    """Gives the input late, and takes each output only once its pipe has filled up."""
    (stdin, feed), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
    for pipe in [stdin, stdout, stderr]:
        os.set_blocking(pipe, False)
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
    words = command("--backend soft --timeout 300", "echo up; tee /dev/stderr")
    launcher = subprocess.Popen(words, stdin=stdin, stdout=stdout, stderr=stderr)
    for pipe in [stdin, stdout, stderr]:
        os.close(pipe)

    def drain(pipe: int) -> bytes:
        while not unread(pipe) and launcher.poll() is None:
            time.sleep(0.1)
        with open(pipe, "rb") as file:
            return file.read()

    with launcher, ThreadPoolExecutor(2) as pool:
        read_until(output, b"up\n")
        drained = pool.map(drain, [output, errors])
        with open(feed, "wb") as file:
            file.write(INPUT)
        return launcher.wait(SECONDS), next(drained), next(drained)


@pytest.mark.ahead(run=through_non_blocking_pipes)
def test_non_blocking_pipes_lose_nothing(result: tuple[int, bytes, bytes]) -> None:
    assert result == (0, INPUT, INPUT)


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
        ("--write /no/such", "No such file"),
        ("--write /etc/passwd", "not a folder"),
        ("--write /", "files that the guest needs"),
        ("--kmemleak", "needs --kernel debug"),
        ("--machine qemu --icount", "needs --backend soft"),
        ("--machine uml --backend pci", "needs --machine qemu: User-Mode Linux has no PCI"),
        ("--machine uml --iommu", "has no IOMMU"),
        ("--machine uml --icount", "cannot count instructions"),
        ("--machine uml --cpus 9", "--cpus above 8"),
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


@pytest.mark.qemu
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


SOFT_HOT_PLUG = """
set -e
works() { vnpu demo --device "vnpu.$1" 2>&1 > /dev/null && echo works; }
echo $(nproc) $(($(sed -n 's/MemTotal:\\(.*\\)kB/\\1/p' /proc/meminfo) >> 18))
vnpu vm-control unplug 1; ls /dev/accel
vnpu vm-control kill 1 2>&1 || true
vnpu vm-control plug 1; works 1
vnpu vm-control plug 1 2>&1 || true
vnpu vm-control unplug 2 2>&1 || true
vnpu vm-control kill; works 0 || works 1
vnpu vm-control unplug; vnpu vm-control plug; works 0
"""


@pytest.mark.ahead(
    run=lambda _: vm("--backend soft --devices 2 --cpus 3 --memory 700M", SOFT_HOT_PLUG)
)
def test_soft_chips_come_go_and_die(result: Run) -> None:
    *before, death, neighbour, replaced = lines(result)
    assert before == [
        "3 2",
        "accel0",
        "vnpu: device 1 is unplugged",
        "works",
        "vnpu: device 1 is plugged in; unplug it first",
        "vnpu: there is no soft chip 2",
    ]
    assert "the device is gone" in death
    assert (neighbour, replaced) == ("works", "works")


@pytest.mark.qemu
@pytest.mark.ahead(run=lambda _: vm("--cpus 4", "nproc; dmesg | grep -o 'Brought up .*'"))
def test_the_kernel_boots_on_one_processor_and_the_command_has_all(result: Run) -> None:
    assert lines(result) == ["4", "Brought up 1 node, 1 CPU"]


def count_time(_: Path) -> Run:
    work = "i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done"
    now = "${EPOCHREALTIME/[.,]}"
    timed = f"start={now}; {work}; echo $(({now} - start))"
    # The first round reads the shell's code from the host, while the guest's clock leaps.
    script = f"for round in 1 2 3; do {timed}; done"
    return vm("--backend soft --icount", 'bash -c "$1"', script)


@pytest.mark.qemu
@pytest.mark.ahead(run=count_time)
def test_counted_time_is_the_same_for_the_same_work(result: Run) -> None:
    _, first, second = map(int, lines(result))
    assert first == pytest.approx(second, rel=0.05)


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


JOB = f"""{LOGS}
trap 'echo trapped' INT
echo up > ready
read line; echo "$line"
while :; do sleep 1; done
"""


def await_text(path: Path, wanted: str) -> None:
    deadline = time.monotonic() + SECONDS
    while not path.exists() or wanted not in path.read_text():
        assert time.monotonic() < deadline, f"{path} lacks {wanted}"
        time.sleep(0.1)


def as_a_job(folder: Path) -> tuple[bytes, bytes]:
    """Starts the launcher in the background of a terminal, fetches it, and presses Ctrl-C twice."""
    master, peer = os.openpty()
    with tempfile.NamedTemporaryFile(dir="/tmp") as log:
        job = shlex.join(map(str, command("--backend soft --timeout 300", JOB, log.name)))
        script = f'set -m; {job} >out & read line; jobs -s >stopped; fg; echo "status $?."'
        words = ["setsid", "--ctty", "bash", "-c", script]
        with subprocess.Popen(words, cwd=folder, stdin=peer, stdout=peer, stderr=peer):
            try:
                await_text(folder / "ready", "up")
                os.write(master, b"for the shell\nfor the job\n")
                await_text(folder / "out", "for the job")
                os.write(master, b"\x03")
                await_text(folder / "out", "trapped")
                # Two presses within half a second count as one.
                time.sleep(1)
                os.write(master, b"\x03")
                return read_until(master, b".\r\n"), log.read()
            finally:
                os.close(master)
                os.close(peer)


@pytest.mark.ahead(run=as_a_job)
def test_a_job_in_the_background_runs_and_leaves_the_terminal_alone(folder: Path) -> None:
    assert (folder / "stopped").read_text() == ""
    assert (folder / "out").read_text().startswith("for the job\n")


@pytest.mark.ahead(run=as_a_job)
def test_ctrl_c_reaches_the_command_and_a_second_one_ends_it_with_its_files_saved(
    result: tuple[bytes, bytes], folder: Path
) -> None:
    assert (folder / "out").read_text().endswith("trapped\n")
    assert result[0].endswith(b"status 130.\r\n")
    assert ((folder / "log").read_text(), result[1]) == ("here\n", b"there\n")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_no_process_outlives_the_launcher(tmp_path: Path, number: int, status: int) -> None:
    with started(tmp_path, "", "echo up; read line") as guest:
        guest.expect(b"up\n")
        children = [os.pidfd_open(pid) for pid in guest.descendants()]
        assert len(children) >= 2
        guest.launcher.send_signal(number)
        assert guest.launcher.wait(SECONDS) == status
    for child in children:
        assert select.select([child], [], [], 60)[0], "a child lives on"
