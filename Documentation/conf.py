# SPDX-License-Identifier: GPL-2.0
"""Sphinx settings. `make docs` sets srctree to a kernel's source, for its kernel-doc extension."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(os.environ["srctree"]) / "Documentation/sphinx"))  # noqa: SIM112

project = "vnpu"
extensions = ["kerneldoc"]
kerneldoc_srctree = str(Path(__file__).resolve().parents[1])
highlight_language = "none"
primary_domain = "c"
html_show_copyright = False
