# SPDX-License-Identifier: MIT
"""What `make test` runs. To add a suite, add a line to SUITES."""

import functools
import json
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from . import (
    clblast,
    host,
    igt,
    kernel,
    linux,
    module,
    oclgrind,
    opencl,
    piglit,
    toolchain,
    tools,
    venv,
)
from .cache import CHECKOUT, JOBS, TARGET, Command, locked, output, run_logged
from .results import ktap, libtest, pytest
from .runner import Suite

Prepare = Callable[[], Command]

# Only a hang should reach it, on the slowest host.
SECONDS = "3600"

# These selftests need guests of their own. `make soak` gives probe_test its guest.
APART = ["growth_test", "probe_test", "sleep_test"]


def guest(options: str, prepare: Prepare) -> Prepare:
    """Runs a command in a guest whose kernel must stay silent."""
    common = ["--strict", "--private-tmp", "--timeout", SECONDS]
    return lambda: tools.vm([*options.split(), *common, "--", *prepare()])


@functools.cache
def _test_programs() -> list[str]:
    tools.build()
    log = tools.cargo(
        "building the tests", "test", "--no-run", "--message-format=json-render-diagnostics"
    )
    messages = [json.loads(line) for line in log.splitlines() if line.startswith('{"reason"')]
    return [m["executable"] for m in messages if m.get("executable") and m["profile"]["test"]]


def cargo_tests() -> Command:
    """Every Rust test that needs no device."""
    _test_programs()
    cargo = [host.cargo(), "test", "--release", "--workspace", "--no-fail-fast"]
    return ["timeout", SECONDS, *cargo]


def _each(programs: Sequence[str | Path], arguments: str = "") -> Command:
    """Runs every program, and fails if any does."""
    loop = f'for program; do "$program" {arguments} || status=1; done; exit $status'
    return ["sh", "-c", f"status=0; {loop}", "sh", *programs]


def device_tests() -> Command:
    """The Rust tests marked `#[ignore = "needs a device"]`, one at a time."""
    programs = [p for p in _test_programs() if ": test" in output([p, "--list", "--ignored"])]
    return _each(programs, "--ignored --test-threads=1")


def opencl_tests() -> Command:
    """The OpenCL driver's Rust tests, in each kind of VM."""
    listed = ((p, output([p, "--list", "--ignored"])) for p in _test_programs())
    (program,) = [p for p, names in listed if "random_graphs" in names]
    each = 'VNPU_OPENCL_VM=$kind "$0" --ignored --test-threads=1 || status=1'
    return ["sh", "-c", f"for kind in sva resident; do {each}; done; exit $status", program]


def opencl_programs() -> Command:
    """The tests that run other people's OpenCL programs."""
    tests = python_tests("tools/opencl/tests/test_programs.py")()
    return ["env", f"OPENCL_ROOT={opencl.root()}", *tests]


@functools.cache
def install_selftests() -> Path:
    """Builds the selftests, and installs them as the kernel's are."""
    folder = TARGET / "selftests"
    make = ["make", "-C", "selftests", f"-j{JOBS}", f"KSRC={linux.source()}", "install"]
    with locked(TARGET / "selftests.lock", "the selftests"):
        command = toolchain.inside([*make, f"OUTPUT={folder}"])
        run_logged("building the selftests", command, TARGET / "selftests.log")
    return folder / "kselftest_install"


def selftests(*programs: str) -> Prepare:
    """The named selftests, through the kernel's runner."""
    chosen = [word for program in programs for word in ["--test", f"vnpu:{program}"]]
    return lambda: [install_selftests() / "run_kselftest.sh", *chosen]


def direct_selftests(*programs: str) -> Prepare:
    """The named selftests. On the debug kernel the kernel's runner would add seconds to each."""
    return lambda: _each([install_selftests() / "vnpu" / program for program in programs])


def selftests_but(*programs: str) -> Prepare:
    """All the selftests but the named ones, and those that run apart."""

    def prepare() -> Command:
        folder = install_selftests()
        names = (folder / "kselftest-list.txt").read_text().replace(":", "/").split()
        return _each([folder / it for it in names if Path(it).name not in [*programs, *APART]])

    return prepare


def sleep_selftest(*options: str | Path) -> Prepare:
    """sleep_test, in a guest that can hibernate."""

    def prepare() -> Command:
        tools.build()
        stock, test = kernel.stock(), install_selftests() / "vnpu/sleep_test"
        parts = [stock.folder, module.build(stock), test]
        return toolchain.inside(["python3", "selftests/sleep_guest.py", *parts, *options])

    return prepare


def c_api_test() -> Command:
    """The test of libvnpu's C API, built by the host's compiler against an installed copy."""
    tools.build()
    prefix = TARGET / "c-api"
    pkg_config = shlex.join([str(CHECKOUT / "scripts/build.py"), "run", "pkgconf"])
    make = ["make", "-C", "tools/libvnpu/c", "programs", f"PKG_CONFIG={pkg_config}"]
    run_logged("building the C test", [*make, f"PREFIX={prefix}"], TARGET / "c.log", cwd=CHECKOUT)
    return [prefix / "bin/api"]


@functools.cache
def cuda_api_test() -> Command:
    """The tests of CUDA's two APIs, built by `vnpu nvcc` from an ordinary Makefile."""
    tools.build()
    toolchain.root()
    folder = TARGET / "cuda-api"
    folder.mkdir(exist_ok=True)
    variables = [f"NVCC={tools.VNPU} nvcc", f"COMPILER={tools.VNPU}", f"OUTPUT={folder}"]
    make = ["make", "-C", "tools/cuda/tests/api", f"-j{JOBS}", *variables]
    run_logged("building the CUDA tests", make, TARGET / "cuda.log", cwd=CHECKOUT)
    return [folder / "api"]


def cuda_programs() -> Command:
    """The tests that build whole CUDA programs, and that run other people's."""
    tests = python_tests("tools/cuda/tests/test_programs.py")()
    return ["env", f"TOOLCHAIN_ROOT={toolchain.root()}", *tests]


def kunit() -> Command:
    """The results of the KUnit suites, which ran when the module was loaded."""
    return ["sh", "-c", "cat /sys/kernel/debug/kunit/*/results"]


def python_tests(*paths: str) -> Prepare:
    """The pytest files at some paths."""

    def prepare() -> Command:
        tools.build()
        python = venv.runtime() / "python"
        options = ["--verbose", "-p", "no:cacheprovider"]
        return ["env", f"VNPU_PYTHON={python}", python, "-m", "pytest", *options, *paths]

    return prepare


def script_tests() -> Command:
    """The tests of these scripts, some of which sign a package archive."""
    host.require_packages("gpg", "gpg-agent")
    return python_tests("scripts/tests")()


@functools.cache
def _prepare_onnx() -> None:
    """Works out on the host what the ONNX Runtime tests must get in a guest."""
    command = [venv.runtime() / "python", CHECKOUT / "tools/onnx/tests/prepare_guest.py"]
    run_logged("preparing the ONNX tests", command, TARGET / "onnx.log", cwd=CHECKOUT)


def onnx_guest_tests(chosen: str = "") -> Prepare:
    """The ONNX Runtime tests for a guest that pytest's `-k` chooses, or all."""

    def prepare() -> Command:
        command = python_tests("tools/onnx/tests/guest")()
        _prepare_onnx()
        return [*command, "-k", chosen]

    return prepare


def sweep_tests(chosen: str = "") -> Prepare:
    """The tests of `vnpu sweep` that pytest's `-k` chooses, or all."""
    return lambda: [*python_tests("tools/cli/tests/test_sweep.py")(), "-k", chosen]


def oclgrind_tests() -> Command:
    """Oclgrind on the checker's corpus."""
    inside = json.dumps([str(word) for word in oclgrind.inside([])])
    return ["env", f"OCLGRIND={inside}", *python_tests("tools/check/tests/test_oclgrind.py")()]


def check_tests() -> Command:
    """The checker's corpus, the manual's reports, the pytest option and others' programs."""
    files = (f"tools/check/tests/test_{it}.py" for it in ["corpus", "use", "programs"])
    kernels = json.dumps([str(word) for word in piglit.quick("execute/*")])
    return ["env", f"PIGLIT={kernels}", *python_tests(*files)()]


def booting(machine: str, *names: str) -> Prepare:
    """The launcher's Python tests of these names, whose guests are `machine` unless they say."""

    def prepare() -> Command:
        tools.prepare_guest({"qemu": "stock"}.get(machine, machine))
        tests = python_tests(*(f"tools/guest/tests/test_{name}.py" for name in names))
        return ["env", f"VNPU_MACHINE={machine}", *tests()]

    return prepare


def documented_commands() -> Command:
    """The tests of the README's commands, which use both machines."""
    tools.prepare_guest("uml")
    return booting("qemu", "make")()


# KUnit has its own suite, and would run again each time that a selftest reloads the module.
DEBUG = "--kernel debug --append kunit.enable=0"
UML = "--machine uml"

# scale_test is too slow for the debug kernel, and User-Mode Linux runs no 32-bit programs.
DEBUG_TESTS, UML_TESTS = selftests_but("scale_test"), selftests_but("abi_32_test")

# kmemleak is too slow for all the selftests. These reach most allocations, and their failures.
LEAK_TESTS = direct_selftests("sync_test", "bind_test", "no_memory_test", "prime_test")

SUITES = {
    "cargo": Suite(libtest, cargo_tests, alone=True),
    "scripts": Suite(pytest, script_tests),
    "vm-qemu": Suite(pytest, booting("qemu", "devices", "files", "vm"), alone=True),
    "vm-uml": Suite(pytest, booting("uml", "files", "uml", "vm"), alone=True),
    "make": Suite(pytest, documented_commands, alone=True),
    "kunit": Suite(ktap, guest("--kernel debug --backend soft", kunit)),
    "selftests-soft": Suite(ktap, guest(f"{DEBUG} --backend soft", DEBUG_TESTS)),
    "selftests-pci": Suite(ktap, guest(f"{DEBUG} --backend pci --iommu", DEBUG_TESTS)),
    "selftests-uml": Suite(ktap, guest(UML, UML_TESTS)),
    "selftests-scale": Suite(ktap, guest("--backend soft --icount", selftests("growth_test"))),
    # System suspend on PCI, which the run behind the IOMMU skips. With one processor it is S3.
    "selftests-power": Suite(ktap, guest("--backend pci --cpus 1", selftests("power_test"))),
    # The kernel's recovery from PCIe errors, which the debug kernel skips.
    "selftests-link": Suite(ktap, guest("--backend pci --iommu", selftests("link_test"))),
    "selftests-sleep-soft": Suite(ktap, sleep_selftest()),
    "selftests-sleep-pci": Suite(ktap, sleep_selftest("--device", tools.RELEASE / "vnpu-device")),
    "selftests-pair": Suite(
        ktap, guest(f"{DEBUG} --backend pci --iommu --devices 2", selftests("prime_test"))
    ),
    "kmemleak": Suite(ktap, guest(f"{DEBUG} --backend soft --kmemleak --devices 2", LEAK_TESTS)),
    "igt": Suite(igt.parse, guest(UML, igt.syncobj_tests)),
    "device-soft": Suite(libtest, guest(f"{UML} --devices 2", device_tests)),
    "device-pci": Suite(libtest, guest("--backend pci --devices 2", device_tests)),
    "c-api-soft": Suite(ktap, guest(UML, c_api_test)),
    "c-api-pci": Suite(ktap, guest("--backend pci --set coherent=0", c_api_test)),
    "cuda-soft": Suite(ktap, guest(f"{UML} --devices 2", cuda_api_test)),
    "cuda-pci": Suite(ktap, guest("--backend pci --devices 2 --set coherent=0", cuda_api_test)),
    "cuda-programs": Suite(pytest, guest(UML, cuda_programs)),
    "opencl-stale": Suite(libtest, guest(f"{UML} --devices 2 --set coherent=0", opencl_tests)),
    "opencl-piglit": Suite(piglit.parse, guest(UML, piglit.quick)),
    "opencl-clblast": Suite(clblast.parse, guest(UML, clblast.command)),
    "opencl-programs": Suite(pytest, guest(UML, opencl_programs)),
    "sweep-soft": Suite(pytest, guest(UML, sweep_tests())),
    "sweep-pci": Suite(pytest, guest("--backend pci", sweep_tests("mended"))),
    "check": Suite(pytest, guest(UML, check_tests)),
    "check-oclgrind": Suite(pytest, oclgrind_tests),
    "onnx-host": Suite(pytest, python_tests("tools/onnx/tests/host")),
    "onnx-guest": Suite(pytest, guest(UML, onnx_guest_tests())),
    "onnx-iommu": Suite(pytest, guest("--backend pci --iommu", onnx_guest_tests("booted_chip"))),
    "onnx-soft": Suite(pytest, guest("--backend soft", onnx_guest_tests("vnpu_run"))),
}
