# SPDX-License-Identifier: MIT
"""Runs the mixes that show what each generation of WDDM gained, and writes the manual's table."""

import json
import os
import re
from pathlib import Path

from . import tools
from .cache import CHECKOUT, output, say

# A mix, the chip's settings, and the generation that they model.
RUNS = [
    ("share", "preempt=packet local_mb=64", "1.0"),
    ("urgent", "preempt=packet", "1.0"),
    ("urgent", "preempt=command", "2.0"),
    ("urgent", "preempt=tile", "2.1"),
    ("faults", "fault=stall", "2.0"),
    ("faults", "fault=switch", "2.1"),
]

HEAD = """\
.. SPDX-License-Identifier: GPL-2.0
.. scripts/build.py generations writes this file.

Measured on: {machine}.

.. csv-table::
   :header-rows: 1
   :delim: |

   Mix|Settings|WDDM|Client|Jobs a second|Engine time|p50|p99
"""


def _rows(mix: str, settings: str, generation: str) -> list[str]:
    say(f"running {mix} with {settings}")
    options = [f"--set={setting}" for setting in settings.split()]
    load = ["vnpu", "load", "--json", str(CHECKOUT / f"tools/cli/mixes/{mix}.toml")]
    clients = json.loads(output(tools.vm([*options, "--timeout=120", "--", *load])))
    rows, run = [], f"``{mix}``|``{settings}``|{generation}"
    for client in clients:
        shares = f"{client['jobs_per_second']:.1f}|{client['engine_percent']:.1f} %"
        latencies = "|".join(f"{client[key] / 1e6:.1f} ms" for key in ["p50_ns", "p99_ns"])
        rows.append(f"   {run}|{client['name']}|{shares}|{latencies}\n")
        run = "||"
    return rows


def publish() -> None:
    """Rewrites Documentation/generations.inc, and prints it."""
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    text = HEAD.format(machine=f"{models[0]}, {len(os.sched_getaffinity(0))} cores")
    text += "".join(row for run in RUNS for row in _rows(*run))
    (CHECKOUT / "Documentation/generations.inc").write_text(text)
    print(text, end="")
