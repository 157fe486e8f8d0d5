# SPDX-License-Identifier: MIT
"""Fixtures and options for tests on a device. pytest finds them once the wheel is installed."""

import os
from collections.abc import Callable, Iterator

import pytest

from . import Device, Error


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("vnpu")
    group.addoption(
        "--vnpu-check",
        action="store_true",
        help="fail each test in whose kernels `vnpu check` finds a bug",
    )
    group.addoption(
        "--vnpu-checks",
        metavar="CHECK,...",
        help="as --vnpu-check, with only these of: memory, races, uninitialised, sync",
    )
    group.addoption(
        "--vnpu-suppressions",
        metavar="FILE",
        action="append",
        default=[],
        help="leave out the findings that this file names",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Switches the checker on before a conftest.py can have opened the device."""
    options = early_config.known_args_namespace
    if options.vnpu_check or options.vnpu_checks is not None:
        # Imported here, since its hooks need a newer pytest than the fixtures do.
        from ._checker import Checker

        checker = Checker(options.vnpu_checks, options.vnpu_suppressions)
        early_config.add_cleanup(checker.close)
        early_config.pluginmanager.register(checker, "vnpu-check")


def pytest_configure(config: pytest.Config) -> None:
    is_wanted = config.option.vnpu_check or config.option.vnpu_checks is not None
    if is_wanted and not config.pluginmanager.has_plugin("vnpu-check"):
        raise pytest.UsageError("for --vnpu-check, load the plug-in with `-p vnpu.pytest_plugin`")


@pytest.fixture
def vnpu_device() -> Device:
    """The device. Without one the test fails, since a skipped test would hide a broken job."""
    try:
        return Device()
    except Error as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture
def vnpu_counters(vnpu_device: Device) -> Callable[[], dict[str, int]]:
    """A function that says by how much each of the device's counters has grown in this test.

    A device that is plugged or bound again counts from zero, and so does this function then.
    """

    def read() -> tuple[int, dict[str, int]]:
        # The driver makes a new folder each time that it is bound.
        info = vnpu_device.info()
        folder = f"/sys/class/accel/{os.path.basename(info['path'])}"
        return os.stat(folder).st_ino, info["statistics"]

    first_binding, start = read()

    def growth() -> dict[str, int]:
        binding, counters = read()
        if binding != first_binding:
            return counters
        return {name: now - start[name] for name, now in counters.items()}

    return growth


@pytest.fixture
def vnpu_used(vnpu_counters: Callable[[], dict[str, int]]) -> Iterator[None]:
    """Fails a test in which the device finished no job, as when a library has used the CPU."""
    yield
    if not vnpu_counters()["jobs_completed"]:
        pytest.fail("the test did no work on the device", pytrace=False)


@pytest.fixture
def vnpu_inject(vnpu_device: Device) -> Iterator[Callable[..., None]]:
    """`Device.inject`, undone after the test. A fault that never struck is an error."""
    timeout_ms = vnpu_device.info()["limits"]["timeout_ms"]
    yield vnpu_device.inject
    pending = vnpu_device.pending_faults()
    vnpu_device.clear_faults(timeout_ms=timeout_ms)
    if pending:
        pytest.fail(f"these injected faults never struck: {'; '.join(pending)}", pytrace=False)
