# SPDX-License-Identifier: MIT
"""The commands of the getting-started page: make demo, make install, make KDIR= and vnpu doctor."""

import json
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[3]
# Only a hang reaches it.
SECONDS = 1800


def run(*command: str | Path, status: int = 0, cwd: Path = CHECKOUT) -> str:
    """The output of a command that must end with `status`."""
    done = subprocess.run(
        command, cwd=cwd, input="", capture_output=True, text=True, timeout=SECONDS, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def findings(report: str) -> dict[str, str]:
    """The doctor's verdict and text for each check."""
    return {item["check"]: f"{item['verdict']}: {item['text']}" for item in json.loads(report)}


def test_the_demo_adds_on_both_back_ends() -> None:
    _, pci, soft = run("make", "demo").split("$ tools/vm --backend ")
    assert pci.startswith("pci") and "2.000000" in pci
    assert soft.startswith("soft") and "2.000000" in soft


@pytest.fixture
def prefix(tmp_path: Path) -> Path:
    run("make", "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/my tools")
    return tmp_path / "opt/my tools"


EXAMINATIONS = """
vnpu doctor --json > healthy
test -f "$(vnpu path onnxruntime)" -a -f "$(vnpu path libvnpu)" || exit
cp "$(command -v vnpu)" /dev/shm
(ulimit -l 64; setpriv --reuid 65534 /dev/shm/vnpu doctor --json) > user
rmmod vnpu
vnpu doctor --json > unloaded
"""


def test_an_installed_vnpu_boots_a_guest_and_examines_it(prefix: Path, tmp_path: Path) -> None:
    assert all(path.resolve().is_relative_to(prefix) for path in prefix.rglob("*"))
    run(prefix / "bin/vnpu", "vm", "--", "sh", "-c", EXAMINATIONS, status=1, cwd=tmp_path)
    healthy, user, unloaded = (
        findings((tmp_path / name).read_text()) for name in ["healthy", "user", "unloaded"]
    )
    assert all(text.startswith("ok") for text in healthy.values()), healthy
    assert healthy["accel0"] == "ok: answers, on the pci back end"
    assert user["accel0"].startswith("problem: cannot open /dev/accel/accel0")
    assert user["memlock"].startswith("note: only 64")
    assert "CAP_SYS_NICE" in user["priorities"]
    assert "as root" in user["injection"]
    assert unloaded["module"].startswith("problem: not loaded")


def test_the_doctor_notices_a_missing_part(prefix: Path) -> None:
    doctor: list[str | Path] = [prefix / "bin/vnpu", "doctor", "--json"]
    assert findings(run(*doctor))["guests"].startswith("ok: QEMU")
    (prefix / "lib/vnpu/guest/stock/kernel/vmlinuz").unlink()
    assert "vmlinuz is missing" in findings(run(*doctor, status=1))["guests"]


def test_the_module_builds_and_installs_for_a_named_tree(tmp_path: Path) -> None:
    tree = Path(run("scripts/build.py", "path", "stock").strip())
    release = (tree / "include/config/kernel.release").read_text().strip()
    run("make", f"KDIR={tree}")
    run("make", "install", f"KDIR={tree}", f"DESTDIR={tmp_path}")
    image = (tmp_path / "lib/modules" / release / "updates/vnpu.ko").read_bytes()
    assert f"vermagic={release} ".encode() in image
