# SPDX-License-Identifier: MIT
"""The commands of the README and the getting-started page, exactly as they stand there."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

CHECKOUT = Path(__file__).resolve().parents[3]
# Only a hang reaches it.
SECONDS = 1800

NOT_RUN = {
    "make test": "it is running",
    'examples/chat "What is the capital of France?"': "it needs the tools of `make models`",
    "tools/vm [OPTION]... [-- COMMAND...]": "it is a synopsis",
    "sudo dkms install .": "it changes this machine's kernel",
    "sudo apt-get install bubblewrap ca-certificates debian-archive-keyring"
    " g++ libc6-dev mmdebstrap python3-venv": "it changes this machine",
}
RUN: set[str] = set()


def documented(*lines: str) -> str:
    """A script of commands from those pages, which a test runs."""
    RUN.update(lines)
    return "\n".join(lines)


def test_the_pages_have_just_the_commands_that_are_run_here() -> None:
    readme = (CHECKOUT / "README.md").read_text()
    page = (CHECKOUT / "Documentation/getting-started.rst").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    blocks += re.findall(r"::\n\n((?:  .*\n)+)", page)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    assert {" ".join(line.split()) for line in lines} == {*RUN, *NOT_RUN}


def sh(
    script: str,
    *,
    cwd: Path = CHECKOUT,
    status: int = 0,
    inside: Sequence[str] = (),
    **more: object,
) -> str:
    """The output of a script that must end with `status`. `more` are variables for it."""
    done = subprocess.run(
        [*inside, "sh", "-ec", script],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in more.items()},
        input="",
        capture_output=True,
        text=True,
        timeout=SECONDS,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def write_program(file: Path, script: str) -> None:
    # By a child, since another thread's fork would keep a file of ours open, and so not runnable.
    sh('printf "#!/bin/sh -e\\n%s\\n" "$TEXT" > "$FILE"; chmod +x "$FILE"', TEXT=script, FILE=file)


def as_checkout(script: str) -> Callable[[Path], str]:
    """Runs a script in a folder that passes for the checkout."""

    def run(folder: Path) -> str:
        for name in ["tools", "examples"]:
            (folder / name).symlink_to(CHECKOUT / name)
        return sh(script, cwd=folder)

    return run


def installing(script: str, folder: Path, **more: Any) -> None:
    """Runs a script whose `sudo make install` goes to `folder`."""
    write_program(folder / "sudo", f'DESTDIR={shlex.quote(str(folder))} exec "$@"')
    sh(script, PATH=f"{folder}:{os.environ['PATH']}", **more)


def findings(report: str) -> dict[str, str]:
    """The doctor's verdict and text for each check."""
    return {item["check"]: f"{item['verdict']}: {item['text']}" for item in json.loads(report)}


OWN_KERNEL = documented('make KDIR="$TREE"', 'sudo make install KDIR="$TREE"')


def build_for_a_tree(folder: Path) -> str:
    tree = Path(sh("scripts/build.py path stock").strip())
    installing(OWN_KERNEL, folder, TREE=tree)
    return (tree / "include/config/kernel.release").read_text().strip()


@pytest.mark.ahead(run=build_for_a_tree)
def test_the_module_builds_and_installs_for_a_named_tree(result: str, folder: Path) -> None:
    image = (folder / "lib/modules" / result / "updates/vnpu.ko").read_bytes()
    assert f"vermagic={result} ".encode() in image


WHEEL = documented("make dist", "pip install target/dist/vnpu-*.whl")
FROM_GIT = documented('pip install "git+file://$PWD"')
FROM_WHEEL = documented("vnpu doctor", "vnpu demo")
PYTEST = documented("vnpu vm --machine uml -- pytest")

CARELESS_TESTS = """
import pytest, vnpu

def test_a_fault_that_never_strikes(vnpu_inject):
    vnpu_inject("hang", timeout_ms=123)

def test_the_device_is_put_back(vnpu_device):
    assert vnpu_device.pending_faults() == []
    assert vnpu_device.info()["limits"]["timeout_ms"] == 10000

def test_mistakes_are_named(vnpu_device):
    with pytest.raises(vnpu.Error, match="is none of accel0"):
        vnpu.session(b"", device=5)
    with pytest.raises(vnpu.Error, match="similar value exists: 'hang'"):
        vnpu_device.inject("hnag")
    assert vnpu.path("onnxruntime").name == "libvnpu_onnxruntime.so"
    assert vnpu.path("opencl").parent == vnpu.path("libvnpu").parent
"""


def use_the_wheel(folder: Path) -> dict[str, str]:
    """Installs it beside this environment's packages, and uses it where it has nothing else."""
    venv.create(folder / "venv", symlinks=True)
    (site,) = folder.glob("venv/lib/*/site-packages")
    (site / "runtime.pth").write_text(sysconfig.get_path("purelib"))
    for name in ["pip", "pytest"]:
        write_program(folder / "venv/bin" / name, f'exec python -m {name} "$@"')
    path = f"{folder}/venv/bin:/usr/bin:/bin"
    pip = {"PATH": f"{path}:{os.environ['PATH']}", "PIP_NO_INDEX": "1"}
    # A clone would take minutes to build, by the same function as `make dist`.
    from_git = sh(FROM_GIT, inside=["env", "PIP_DRY_RUN=1", *map("=".join, pip.items())])
    sh(WHEEL, inside=["env", *map("=".join, pip.items())])

    project = folder / "project"
    shutil.copytree(CHECKOUT / "examples/ci", project)
    (project / "test_careless.py").write_text(CARELESS_TESTS)
    shutil.copy(CHECKOUT / "examples/vector_add/add.cu", project)
    (folder / "root").mkdir()
    shutil.copy(CHECKOUT / "tools/cuda/tests/clang", folder / "venv/bin/clang-19")
    alone = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--gid", "1000"]
    alone += ["--tmpfs", str(CHECKOUT), "--tmpfs", sh("scripts/build.py path cache").strip()]
    alone += ["--ro-bind", sh("scripts/build.py path toolchain").strip(), str(folder / "root")]
    alone += ["--ro-bind", sys.prefix, sys.prefix, "env", "-i", f"HOME={folder}", f"PATH={path}"]
    alone += [f"TOOLCHAIN_ROOT={folder}/root"]
    job = (project / "github-actions.yml").read_text()
    (ci_sweep,) = re.findall(r"run: (.* vnpu sweep .*)", job)
    ci_sweep = ci_sweep.replace("vnpu sweep", "vnpu sweep --faults page-fault --at 1")
    return {
        "from git": from_git,
        "demo": sh(f"python make_model.py\n{FROM_WHEEL}", cwd=project, inside=alone),
        "no guest": sh("pytest -k put_back test_careless.py", cwd=project, inside=alone, status=1),
        "guest": sh(PYTEST, cwd=project, inside=alone, status=1),
        "cuda": sh(
            "vnpu nvcc add.cu && vnpu vm --machine uml -- ./a.out", cwd=project, inside=alone
        ),
        "sweep": sh(f"{ci_sweep}\ncat sweep.xml", cwd=project, inside=alone),
    }


@pytest.mark.ahead(run=use_the_wheel)
def test_the_wheel_needs_no_checkout_cache_or_privilege(result: dict[str, str]) -> None:
    assert "Would install vnpu-" in result["from git"]
    assert re.search(r"^ok +guests +QEMU", result["demo"], re.MULTILINE)
    assert re.search(r"^ok +uml +User-Mode Linux", result["demo"], re.MULTILINE)
    assert "every sum is 2.000000" in result["demo"]


@pytest.mark.ahead(run=use_the_wheel)
def test_the_fixtures_inject_count_and_clean_up(result: dict[str, str]) -> None:
    assert "run this in a guest" in result["no guest"]
    assert "these injected faults never struck: hang" in result["guest"]
    assert re.search(r" 5 passed, 1 error in ", result["guest"]), result["guest"]


@pytest.mark.ahead(run=use_the_wheel)
def test_the_wheel_builds_cuda_given_clang(result: dict[str, str]) -> None:
    assert result["cuda"] == "2.000000\n"


@pytest.mark.ahead(run=use_the_wheel)
def test_the_ci_job_sweeps_its_program(result: dict[str, str]) -> None:
    assert "0 recovered, 1 reported" in result["sweep"]
    assert 'tests="1" failures="0" skipped="0"' in result["sweep"]


SUITE = documented("tools/vm --machine uml -- pytest")


def run_a_suite(folder: Path) -> str:
    (folder / "test_it.py").write_text("def test_it(): open('/dev/accel/accel0')")
    (folder / "pytest.ini").write_text("[pytest]\ntestpaths = test_it.py\n")
    return as_checkout(f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH\n{SUITE}")(
        folder
    )


@pytest.mark.ahead(run=run_a_suite)
def test_a_suite_runs_on_user_mode_linux(result: str) -> None:
    assert " 1 passed in " in result


CUDA = documented(
    "tools/vm --machine uml -- sh -c 'vnpu nvcc examples/vector_add/add.cu -o /tmp/add && /tmp/add'"
)


@pytest.mark.ahead(run=lambda _: sh(CUDA.replace(" uml ", " uml --private-tmp ")))
def test_a_cuda_program_adds(result: str) -> None:
    assert result.endswith("2.000000\n")


SWEEP = documented("tools/vm --machine uml -- vnpu sweep -- ./my-test")


def sweep_a_program(folder: Path) -> str:
    write_program(folder / "my-test", "vnpu demo > /dev/null")
    return as_checkout(SWEEP)(folder)


@pytest.mark.ahead(run=sweep_a_program)
def test_a_program_is_swept(result: str) -> None:
    assert re.search(r"[1-9]\d* reported, 0 wrong, 0 crashed, 0 stuck", result), result


MY_TEST = documented("tools/vm --set compute_engines=2 --set coherent=0 -- ./my-test")


def load_the_sample(folder: Path) -> str:
    module = sh("scripts/build.py sample").strip()
    check = shlex.join([sys.executable, str(CHECKOUT / "samples/accel/check.py")])
    steps = ["vnpu info", "modprobe vgem", f"insmod {shlex.quote(module)}", check]
    write_program(folder / "my-test", "\n".join([*steps, "rmmod accel_sample"]))
    return as_checkout(MY_TEST)(folder)


@pytest.mark.ahead(run=load_the_sample)
def test_a_program_gets_its_chip_and_the_sample_driver_works_beside_it(result: str) -> None:
    assert "2 compute, 1 copy" in result
    assert result.endswith("the sample driver works\n")


SENTENCES = '"A cat sleeps on the sofa." "A kitten naps on a couch." "Interest rates rose."'


@pytest.mark.ahead(run=as_checkout(documented(f"examples/similarity {SENTENCES}")))
def test_the_cat_is_more_like_the_kitten(result: str) -> None:
    best, second, _ = result.splitlines()
    assert "A cat" in best and "A kitten" in best
    assert float(best.split()[0]) > 0.5 > 0.2 > float(second.split()[0])


DEMO = documented("make demo")


@pytest.mark.ahead(run=lambda _: sh(DEMO))
def test_the_demo_adds_on_both_back_ends(result: str) -> None:
    _, pci, soft = result.split("$ tools/vm --backend ")
    assert pci.startswith("pci") and "2.000000" in pci
    assert soft.startswith("soft") and "2.000000" in soft


INSTALL = documented("make && sudo make install")
PREFIX = "opt/my tools"
EXAMINATIONS = """
vnpu doctor --json > healthy
test -f "$(vnpu path onnxruntime)" -a -f "$(vnpu path libvnpu)" || exit
cp "$(command -v vnpu)" /dev/shm
(ulimit -l 64; setpriv --reuid 65534 /dev/shm/vnpu doctor --json) > user
setpriv --reuid 65534 /dev/shm/vnpu trace -o /dev/shm/trace -- true 2> trace
rmmod vnpu
vnpu doctor --json > unloaded
"""


def install(folder: Path) -> Path:
    installing(INSTALL, folder, PREFIX=f"/{PREFIX}")
    vnpu = folder / PREFIX / "bin/vnpu"
    sh('"$VNPU" vm -- sh -c "$SCRIPT"', status=1, cwd=folder, VNPU=vnpu, SCRIPT=EXAMINATIONS)
    return vnpu


@pytest.mark.ahead(run=install)
def test_an_installed_vnpu_boots_a_guest_and_examines_it(folder: Path) -> None:
    prefix = folder / PREFIX
    assert all(path.resolve().is_relative_to(prefix) for path in prefix.rglob("*"))
    healthy, user, unloaded = (
        findings((folder / name).read_text()) for name in ["healthy", "user", "unloaded"]
    )
    assert all(text.startswith("ok") for text in healthy.values()), healthy
    assert healthy["accel0"] == "ok: answers, on the pci back end"
    assert user["accel0"].startswith("problem: cannot open /dev/accel/accel0")
    assert user["memlock"].startswith("note: only 64")
    assert "CAP_SYS_NICE" in user["priorities"]
    assert "as root" in user["injection"]
    assert "only root may trace" in (folder / "trace").read_text()
    assert unloaded["module"].startswith("problem: not loaded")


@pytest.mark.ahead(run=install)
def test_the_doctor_notices_a_missing_part(result: Path, folder: Path) -> None:
    doctor = '"$VNPU" doctor --json'
    healthy = findings(sh(doctor, VNPU=result))
    assert healthy["guests"].startswith("ok: QEMU") and healthy["compiler"].startswith("ok")
    (folder / PREFIX / "lib/vnpu/guest/stock/kernel/vmlinuz").unlink()
    broken = findings(sh(doctor, status=1, VNPU=result, VNPU_CLANG="/no/clang"))
    assert "vmlinuz is missing" in broken["guests"]
    assert "install clang-19" in broken["compiler"]


HANG = "tools/vm --set timeout_ms=500 -- sh -c 'vnpu inject hang; vnpu demo; vnpu dump'"


@pytest.mark.ahead(run=as_checkout(documented(HANG)))
def test_an_injected_hang_leaves_a_dump(result: str) -> None:
    assert "of the 500 ms allowed" in result


TRACE = "tools/vm -- vnpu trace --from-ms 200 --to-ms 330 -- vnpu load tools/cli/mixes/cut-in.toml"


@pytest.mark.ahead(run=as_checkout(documented(TRACE)))
def test_a_trace_shows_an_urgent_job_cutting_in(folder: Path) -> None:
    assert ElementTree.parse(folder / "vnpu-trace.svg").getroot().tag.endswith("}svg")
    events = json.loads((folder / "vnpu-trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    gaps = [(it["ts"], it["ts"] + it["dur"]) for it in slices if it["name"] == "preempted"]
    urgent = [it["ts"] + it["dur"] / 2 for it in slices if it["name"].startswith("camera, job")]
    assert any(start < middle < end for start, end in gaps for middle in urgent)
