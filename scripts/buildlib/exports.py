# SPDX-License-Identifier: MIT
"""Published models as their usual tools export them, and the environment that has those tools."""

import functools
import shutil
from pathlib import Path

from . import tools, venv
from .cache import CHECKOUT, Command, Failure, entry, run_logged, significant_lines

SCRIPT = CHECKOUT / "tools/onnx/tests/export.py"
REQUIREMENTS = CHECKOUT / "scripts/requirements-export.txt"
# PyPI's PyTorch for Linux needs gigabytes of a GPU's libraries. conda-forge has a CPU build.
PACKAGES = ["python=3.12", "pip", "pytorch=*=cpu_generic*"]
# onnxruntime-genai's builder needs a newer transformers than optimum allows, so it gets its own.
FOR_BUILDER = "transformers==5.27.1"

NAMES = ["smollm2", "smollm2-int4", "smollm2-optimum", "minilm", "whisper-tiny", "voices"]


@functools.cache
def python() -> Command:
    """Runs the Python that has the exporters."""

    def make(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise Failure("exporting a model needs micromamba, which installs PyTorch for the CPU")
        prefix, log = folder / "env", folder / "install.log"
        create = ["micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"]
        run_logged("installing PyTorch", [*create, prefix, *PACKAGES], log)
        pip: Command = [prefix / "bin/pip", "install", "--no-compile"]
        run_logged("installing the exporters", [*pip, "-r", REQUIREMENTS], log)
        run_logged(
            "installing the builder", [*pip, "--target", folder / "builder", FOR_BUILDER], log
        )

    recipe = [*PACKAGES, FOR_BUILDER, *significant_lines(REQUIREMENTS)]
    prefix = entry("exporters", "the exporters' environment", recipe, make) / "env"
    # PyTorch needs a newer C++ library than the host's, which another module could load first.
    return ["env", f"LD_PRELOAD={prefix}/lib/libstdc++.so.6", prefix / "bin/python"]


def model(name: str) -> Path:
    """The folder of one of `NAMES`."""

    def make(folder: Path) -> None:
        run_logged(f"exporting {name}", [*python(), SCRIPT, name, folder], folder / "export.log")

    recipe = [*significant_lines(REQUIREMENTS), *significant_lines(SCRIPT)]
    return entry(f"model-{name}", f"the model {name}", recipe, make)


def tests(match: str) -> Command:
    """Runs the tests of these models in a guest, which has no network, so this makes them first."""
    folders = [f"VNPU_MODEL_{name.replace('-', '_')}={model(name)}" for name in NAMES]
    pytest: Command = [
        *python(),
        "-m",
        "pytest",
        "-v",
        "--tb=short",
        "tools/onnx/tests/shipped",
        "-k",
        match,
    ]
    runtime = f"VNPU_PYTHON={venv.runtime()}/python"
    guest = ["--machine", "uml", "--memory", "6144", "--private-tmp", "--timeout", "3600"]
    return tools.vm([*guest, "--", "env", runtime, *folders, *pytest])
