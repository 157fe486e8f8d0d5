# SPDX-License-Identifier: MIT
"""The cache survives interruption and company, and the set-up explains what it cannot do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from buildlib import host, kernel, linux, tree
from buildlib.cache import CHECKOUT, Failure

# Makes an entry. Half way it says so, and waits for a line of input.
MAKER = """
import sys
from buildlib.cache import entry

def make(folder):
    with (folder / "work").open("a") as work:
        work.write("x")
    print("half way", flush=True)
    sys.stdin.readline()

print((entry("thing", "a thing", sys.argv[1:], make) / "work").read_text())
"""


def maker(cache: Path, recipe: str = "recipe") -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-c", MAKER, recipe],
        cwd=CHECKOUT / "scripts",
        env={**os.environ, "VNPU_CACHE": str(cache)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_an_interrupted_entry_is_made_afresh_and_then_kept(tmp_path: Path) -> None:
    with maker(tmp_path) as first:
        assert first.stdout and first.stdout.readline() == "half way\n"
        first.kill()
    assert maker(tmp_path).communicate()[0] == "half way\nx\n"
    assert maker(tmp_path).communicate()[0] == "x\n"
    assert maker(tmp_path, "another recipe").communicate()[0] == "half way\nx\n"


def test_a_second_run_waits_for_the_first(tmp_path: Path) -> None:
    with maker(tmp_path) as first:
        assert first.stdout and first.stdout.readline() == "half way\n"
        second = maker(tmp_path)
        assert second.stderr and "waiting for another process" in second.stderr.readline()
        first.communicate()
    assert second.communicate()[0] == "x\n"


def test_forbidden_namespaces_get_their_own_fix(tmp_path: Path) -> None:
    setting = tmp_path / "kernel/apparmor_restrict_unprivileged_userns"
    setting.parent.mkdir()
    setting.write_text("0\n")
    assert "container" in host.namespace_fix(tmp_path)
    setting.write_text("1\n")
    assert "kernel.apparmor_restrict_unprivileged_userns=0" in host.namespace_fix(tmp_path)


def test_the_newest_plain_release_is_taken() -> None:
    releases = ["7.3.9+deb13-amd64", "7.3.10+deb13-amd64", "7.3.11+deb13-rt-amd64"]
    assert linux.newest_release([f"linux-headers-{name}" for name in releases]) == releases[1]
    with pytest.raises(Failure, match="no kernel of it"):
        linux.newest_release([])


def test_dropped_options_are_noticed() -> None:
    wanted = {"KEPT": "y", "LOST": "y", "OFF": "n", "FORCED": "n", "SIZE": "20"}
    got = {"KEPT": "y", "FORCED": "y", "SIZE": "17"}
    assert kernel.dropped_options(wanted, got) == ["LOST=y", "FORCED=n", "SIZE=20"]


@pytest.fixture
def good_tree(tmp_path: Path) -> Path:
    options = "".join(f"CONFIG_{name}=y\n" for name in [*tree.OPTIONS, *tree.HIDDEN])
    (tmp_path / ".config").write_text(
        f"# Linux/x86 {linux.SERIES}.1 Kernel Configuration\n{options}"
        'CONFIG_RUSTC_VERSION_TEXT="rustc 0.1.0"\n'
    )
    for name in ["include/config/kernel.release", "Module.symvers", "rust/libkernel.rmeta"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mock")
    assert tree.problems(tmp_path) == []
    return tmp_path


@pytest.mark.parametrize(
    ("missing", "problem"),
    [
        (".config", "not a kernel tree"),
        ("include/config/kernel.release", "not built"),
        ("Module.symvers", "no Module.symvers"),
        ("rust/libkernel.rmeta", "modules_prepare"),
    ],
)
def test_an_incomplete_tree_is_explained(good_tree: Path, missing: str, problem: str) -> None:
    (good_tree / missing).unlink()
    [found] = tree.problems(good_tree)
    assert problem in found


def test_make_names_every_problem_of_a_tree_at_once(good_tree: Path) -> None:
    config = good_tree / ".config"
    text = config.read_text().replace(f"{linux.SERIES}.1", "6.1.0")
    config.write_text(text.replace("CONFIG_RUST=y", "").replace("CONFIG_DRM_GPUVM=y", ""))
    make = subprocess.run(
        ["make", "-C", CHECKOUT, f"KDIR={good_tree}"], capture_output=True, text=True, check=False
    )
    assert make.returncode
    for problem in ["it is Linux 6.1.0", "CONFIG_RUST is off", "it lacks CONFIG_DRM_GPUVM,"]:
        assert problem in make.stderr


def test_another_rustc_is_refused(good_tree: Path) -> None:
    with pytest.raises(Failure, match=r"was built by rustc 0\.1\.0.*set RUSTC="):
        tree.build(good_tree)
