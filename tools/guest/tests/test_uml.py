# SPDX-License-Identifier: MIT
"""What only User-Mode Linux has to get right."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from guests import SECONDS, VNPU, Run, command, lines, run, started, vm

CONTAINER = [
    *["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"],
    # Nothing at all can be made in this /dev/shm.
    *["--dev", "/dev", "--tmpfs", "/dev/shm", "--remount-ro", "/dev/shm"],
    *["--uid", "1000", "--gid", "1000", "env", "-i", "VNPU_MACHINE=uml"],
]


@pytest.mark.ahead(run=lambda folder: run([*CONTAINER, VNPU, "demo"], cwd=folder))
def test_it_needs_no_privilege_namespace_home_or_shared_memory(result: Run, folder: Path) -> None:
    assert "/dev/accel/accel0: soft back end" in lines(result)
    assert list(folder.iterdir()) == []


REMOUNTED = """
mkdir /run/host && mount -t hostfs -o "$1" none /run/host || exit
cd /run/host
cat file
(echo guest > file; echo guest > new; rm -f file; mv file moved; mkdir folder) 2>&1 | grep -c denied
"""


def test_the_host_refuses_what_the_guests_mounts_would_allow(tmp_path: Path) -> None:
    report = run([VNPU, "doctor"]).stdout.decode()
    if "without Landlock" in report:
        pytest.skip("this host has no Landlock")
    with tempfile.TemporaryDirectory() as outside:
        Path(outside, "file").write_text("host\n")
        done = run(command("--private-tmp", REMOUNTED, outside), cwd=tmp_path)
        assert lines(done) == ["host", "5"]
        assert [path.read_text() for path in Path(outside).iterdir()] == ["host\n"]


SCATTERED = """
import mmap, os, sys
pages = int(sys.argv[1])
memory = mmap.mmap(-1, pages * 8192, mmap.MAP_PRIVATE)
marks = memoryview(memory).cast("I")[::2048]
# A gap follows each page, so no two share a mapping on the host.
for page in range(pages):
    marks[page] = page
if os.fork():
    marks[0] = os.wait()[1]
print(marks.tolist() == list(range(pages)), flush=True)
"""


def test_a_process_may_have_more_pages_than_the_host_allows_mappings(tmp_path: Path) -> None:
    pages = min(int(Path("/proc/sys/vm/max_map_count").read_text()), 100_000) + 5000
    done = run([VNPU, "vm", "--", sys.executable, "-c", SCATTERED, str(pages)], cwd=tmp_path)
    assert lines(done) == ["True", "True"]


def test_a_finished_run_leaves_not_even_a_zombie(tmp_path: Path) -> None:
    with started(tmp_path, "", "sleep 100000 & echo up; read line") as guest:
        guest.expect(b"up\n")
        processes = guest.descendants()
        guest.send(b"\n")
        assert guest.finish().returncode == 0
    assert len(processes) > 2
    assert [pid for pid in processes if Path(f"/proc/{pid}").exists()] == []


def test_new_files_have_the_commands_own_mask(tmp_path: Path) -> None:
    words = command("", "umask 0; touch file")
    subprocess.run(words, cwd=tmp_path, input=b"", check=True, timeout=SECONDS, umask=0o77)
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o666


FILLING = """
import ctypes, mmap

def resident():
    return int(open("/proc/self/statm").read().split()[1])

for pages in [range(7, 16384, 128), sorted([*range(7, 16384, 128), *range(8, 16384, 128)])]:
    # Memory of this size starts anywhere, so find a multiple of 2 MiB in it.
    memory = mmap.mmap(-1, 66 << 20, mmap.MAP_PRIVATE)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % (2 << 20)
    before = resident()
    for page in pages:
        memory[start + (page << 12)] = 1
    print(round((resident() - before) / 128))
    assert memory[:].count(0) == len(memory) - len(pages)
"""


@pytest.mark.ahead(run=lambda _: vm("", '"$1" -S -c "$2"', sys.executable, FILLING))
def test_memory_is_filled_ahead_of_a_run_of_writes_and_not_of_sparse_ones(result: Run) -> None:
    # The pages that each write takes, and each pair of writes, which starts at page 7 of 64.
    assert lines(result) == ["1", "57"]


# A child counts in a shared page without a system call, while its parent has the page moved to
# swap and back. An increment that went to a stale copy would be missing.
COUNTING = """
import mmap, os

ROUNDS = 5_000_000
page = mmap.mmap(-1, 4096)
count = memoryview(page).cast("Q")
child = os.fork()
if not child:
    for _ in range(ROUNDS):
        count[0] += 1
    os._exit(0)
while not os.waitpid(child, os.WNOHANG)[0]:
    with open("/sys/fs/cgroup/memory.reclaim", "wb", 0) as reclaim:
        try:
            reclaim.write(b"64M swappiness=max")
        except BlockingIOError:
            pass
print(count[0] == ROUNDS)
"""
SWAP = "modprobe brd rd_size=262144 && mkswap -q /dev/ram0 && swapon /dev/ram0"


def test_a_running_program_loses_no_write_to_a_page_that_another_processor_takes() -> None:
    script = f'PATH=$PATH:/usr/sbin; {SWAP} && "$1" -S -c "$2" && grep pswpout /proc/vmstat'
    is_whole, swapped = lines(vm("--cpus 2", script, sys.executable, COUNTING))
    assert is_whole == "True" and int(swapped.split()[1]) > 0
