# SPDX-License-Identifier: MIT
"""What a command leaves in the host's temporary folders."""

import os
import stat
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from guests import SECONDS, Run, lines, started

BEFORE = """
mkdir -p gone/deep emptied/old moved/inner/deep left right to-file closed/in
for name in kept edited deleted to-folder linked gone/deep/f emptied/f emptied/old/f moved/f \
    moved/inner/f moved/inner/deep/f left/l right/r to-file/f closed/in/f; do
    echo "$name" > "$name"
done
ln linked link
chmod 555 closed/in
"""

CHANGES = """
echo new > new
echo more >> edited
rm deleted
rm -r gone
rm -r emptied; mkdir emptied; echo fresh > emptied/fresh
rm to-folder; mkdir to-folder
rm -r to-file; echo file > to-file
rm linked; echo unlinked > linked
chmod u+w closed/in; rm -r closed
mkdir -p made/deep; echo deep > "made/deep/a b"; chmod 555 made/deep
echo '#!/bin/sh' > program; chmod 751 program; ln program made/again
ln -s nowhere dangling
mkfifo fifo
echo start > sparse; truncate -s 8M sparse; echo middle >> sparse; truncate -s 16M sparse
touch -d @1000000000 dated
ln -s dated pointer; touch -h -d @5 pointer
"$1" -S -c '
import fcntl, os, socket
# Unlike mv, these do not fall back on a copy.
for old, new in [("moved/inner", "made/inner"), ("moved", "renamed"),
                 ("left", "spare"), ("right", "left"), ("spare", "right")]:
    os.rename(old, new)
os.remove("made/inner/deep/f")

unnamed = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o644)
os.write(unnamed, b"named later")
os.link(f"/proc/self/fd/{unnamed}", "named", src_dir_fd=unnamed)

server = socket.socket(socket.AF_UNIX)
server.bind("socket")
server.listen()
socket.socket(socket.AF_UNIX).connect("socket")

holder = open("lock", "w")
fcntl.flock(holder, fcntl.LOCK_EX)
try:
    fcntl.flock(open("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("locked")
'
"""

IN_GUEST = """
set -e
cd "$2"
sh -ec "$3" sh "$1"
cd ../other
mkdir both; echo guest > both/guest
echo guest > "$4/file"
touch privileged; chmod 6755 privileged; mknod node c 1 3
echo done; read line
"""


def describe(top: Path) -> dict[str, tuple[str, int, bytes | str]]:
    """The mode, the number of links and the contents of everything in a folder."""

    def one(path: Path) -> tuple[str, int, bytes | str]:
        status = path.lstat()
        contents: bytes | str = ""
        if path.is_symlink():
            contents = str(path.readlink())
        elif path.is_file():
            contents = path.read_bytes().replace(bytes(4096), b"<zeroes>")
        return stat.filemode(status.st_mode), status.st_nlink, contents

    return {str(path.relative_to(top)): one(path) for path in top.rglob("*")}


@dataclass
class Left:
    run: Run
    by_guest: dict[str, tuple[str, int, bytes | str]]
    by_host: dict[str, tuple[str, int, bytes | str]]
    other: dict[str, tuple[str, int, bytes | str]]
    in_var_tmp: list[str]
    edited_inodes: set[int]
    dated: float
    sparse_bytes: int


def leave_files(folder: Path) -> Left:
    """Makes the same changes in two folders of /tmp: in one from a guest, and in one directly."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as top,
        tempfile.TemporaryDirectory(dir="/var/tmp") as var,
    ):
        guest, host, other = (Path(top, name) for name in ["guest", "host", "other"])
        for path, script in [(guest, BEFORE), (host, BEFORE + CHANGES), (other, "")]:
            path.mkdir()
            shell = ["sh", "-ec", script, "sh", sys.executable]
            subprocess.run(shell, cwd=path, check=True, timeout=SECONDS, umask=0o22)
        # An open file keeps its inode's number from being used again.
        with (
            (guest / "edited").open() as edited,
            started(folder, "--backend soft", IN_GUEST, sys.executable, guest, CHANGES, var) as vm,
        ):
            vm.expect(b"locked\ndone\n")
            (other / "both").mkdir(exist_ok=True)
            (other / "both/host").write_text("host\n")
            vm.send(b"\n")
            return Left(
                run=vm.finish(),
                by_guest=describe(guest),
                by_host=describe(host),
                other=describe(other),
                in_var_tmp=[path.name for path in Path(var).iterdir()],
                edited_inodes={os.fstat(edited.fileno()).st_ino, (guest / "edited").stat().st_ino},
                dated=(guest / "dated").stat().st_mtime,
                sparse_bytes=(guest / "sparse").stat().st_blocks * 512,
            )


@pytest.mark.ahead(run=leave_files)
def test_tmp_is_left_as_if_the_command_had_run_on_the_host(result: Left) -> None:
    assert (lines(result.run), result.run.stderr) == ([], b"")
    assert result.by_guest == result.by_host
    assert result.in_var_tmp == ["file"]
    assert len(result.edited_inodes) == 1
    assert result.dated == 1_000_000_000
    assert result.sparse_bytes < 4 << 20


@pytest.mark.ahead(run=leave_files)
def test_a_folder_that_the_host_made_meanwhile_keeps_its_files(result: Left) -> None:
    assert (result.other["both/guest"][2], result.other["both/host"][2]) == (b"guest\n", b"host\n")


@pytest.mark.ahead(run=leave_files)
def test_tmp_gets_no_setuid_file_and_no_device_node(result: Left) -> None:
    assert result.other["privileged"][0] == "-rwxr-xr-x"
    assert "node" not in result.other


AS_A_USER = """
stat -c %u "$1"
echo guest > "$1/file"
mv "$1/old" "$1/new"
echo done; read line
"""


def as_a_user(folder: Path) -> tuple[Run, str, bool]:
    """A guest of a user other than root, two of whose folders the host deletes during the run."""
    user = os.geteuid() or 65534
    # These let that user read a checkout in root's home, and let access(2) say so.
    reading = [
        "--securebits=+no_setuid_fixup",
        "--inh-caps=+dac_read_search",
        "--ambient-caps=+dac_read_search",
    ]
    through = [] if os.geteuid() else ["setpriv", f"--reuid={user}", *reading]
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as used,
        tempfile.TemporaryDirectory(dir="/tmp") as unused,
    ):
        old = Path(used, "old")
        old.mkdir()
        for path in [used, unused, str(old)]:
            os.chown(path, user, -1)
        with started(folder, "--backend soft", AS_A_USER, used, through=through) as guest:
            guest.expect(b"0\ndone\n")
            os.rmdir(unused)
            old.rmdir()
            guest.send(b"\n")
            return guest.finish(), Path(used, "file").read_text(), os.path.exists(unused)


@pytest.mark.ahead(run=as_a_user)
def test_a_users_private_folders_are_the_commands_own(result: tuple[Run, str, bool]) -> None:
    assert result[1:] == ("guest\n", False)


@pytest.mark.ahead(run=as_a_user)
def test_a_change_that_cannot_be_saved_fails_the_run(result: tuple[Run, str, bool]) -> None:
    assert result[0].returncode == 125
    assert b"/old on the host: No such file" in result[0].stderr
