# SPDX-License-Identifier: MIT
"""Runs the slow part of each test ahead of it, two at a time, since a guest boots on one core.

A test with `@pytest.mark.ahead(run=function)` gets `function(folder)` as its fixture `result`, and
that new folder as `folder`. Tests that name the same function share one call.

The guests are the machine that $VNPU_MACHINE names. `@pytest.mark.qemu` leaves a test out on UML.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from guests import IS_UML

Calls = dict[Callable[[Path], Any], tuple[Path, Future[Any]]]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ahead(run): what to run in the background for the test")
    config.addinivalue_line("markers", "qemu: the test is of something that only QEMU has")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """The tests that do their own work go first, while the others' is being done."""
    items[:] = [item for item in items if not (IS_UML and item.get_closest_marker("qemu"))]
    items.sort(key=lambda item: item.get_closest_marker("ahead") is not None)


@pytest.fixture(scope="session", autouse=True)
def calls(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Calls]:
    marks = [mark for item in request.session.items for mark in item.iter_markers("ahead")]
    functions = dict.fromkeys(mark.kwargs["run"] for mark in marks)
    folders = {function: tmp_path_factory.mktemp("ahead") for function in functions}
    pool = ThreadPoolExecutor(2)
    yield {run: (folder, pool.submit(run, folder)) for run, folder in folders.items()}
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def call(request: pytest.FixtureRequest, calls: Calls) -> tuple[Path, Any]:
    folder, future = calls[request.node.get_closest_marker("ahead").kwargs["run"]]
    return folder, future.result()


@pytest.fixture
def folder(call: tuple[Path, Any]) -> Path:
    return call[0]


@pytest.fixture
def result(call: tuple[Path, Any]) -> Any:
    return call[1]
