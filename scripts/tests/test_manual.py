# SPDX-License-Identifier: MIT
"""What the manual says of the tree, where that can be checked."""

import re

from buildlib.cache import CHECKOUT


def test_the_tests_that_the_mcdm_page_names_exist() -> None:
    named = re.findall(r"``([a-z_]+):(\w+)``", (CHECKOUT / "Documentation/mcdm.rst").read_text())
    assert len(named) > 30
    for program, test in named:
        files = [f"selftests/{program}_test.c", f"tools/libvnpu/tests/device/{program}.rs"]
        text = "".join((CHECKOUT / it).read_text() for it in files if (CHECKOUT / it).exists())
        assert re.search(rf"^(TEST\w*\((\w+, )?|fn ){test}\b", text, re.MULTILINE), test
