# SPDX-License-Identifier: MIT
"""The tests in this folder run the provider on the chip's model, in their own process."""

import pytest
import support


@pytest.fixture(scope="session", autouse=True)
def plugin() -> None:
    """Loads the plug-in once."""
    support.register(support.MODEL_PLUGIN)
