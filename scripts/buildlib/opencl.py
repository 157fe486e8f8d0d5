# SPDX-License-Identifier: MIT
"""Debian's OpenCL programs, unpacked in the cache: piglit, clinfo, clpeak, the loader and PoCL.

They are apart from the toolchain because only the OpenCL tests and benchmarks need them.
"""

import functools
import shlex
from pathlib import Path

from . import host, toolchain
from .cache import Command, entry, run_logged

PACKAGES = [
    *["clinfo", "clpeak", "ocl-icd-libopencl1", "pocl-opencl-icd"],
    # For running in the root, and for piglit.
    *["coreutils", "dash", "libglvnd0"],
]
LIBRARIES = "usr/lib/x86_64-linux-gnu"

# Of piglit's 2 GB, and without the graphics stack that it depends on.
PIGLIT_PARTS = ["bin/cl-*", "lib/libpiglitutil[._][sc]*", "tests/cl*", "generated_tests/cl"]


@functools.cache
def root() -> Path:
    """The root that holds the programs, made if need be."""

    def make(folder: Path) -> None:
        host.require_namespaces()
        top = folder / "root"
        download = 'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get download piglit libegl1'
        options = [
            f"--include={','.join(PACKAGES)}",
            f"--extract-hook=cd {shlex.quote(str(folder))} && {download}",
        ]
        toolchain.unpack(toolchain.SUITE, top, toolchain.keyring(), options)
        (package,) = folder.glob("piglit_*.deb")
        untar = 'package=$1; shift; dpkg-deb --fsys-tarfile "$package" | tar -x --wildcards "$@"'
        parts = [f"./{LIBRARIES}/piglit/{part}" for part in PIGLIT_PARTS]
        command: Command = ["sh", "-c", untar, "sh", package, "--no-same-owner", *parts]
        run_logged("unpacking piglit", command, folder / "piglit.log", cwd=top)
        # Piglit links to EGL, and never calls it for OpenCL. So EGL needs none of its drivers.
        (egl,) = folder.glob("libegl1_*.deb")
        run_logged("unpacking EGL", ["dpkg-deb", "-x", egl, top], folder / "piglit.log")
        package.unlink()
        egl.unlink()

    recipe = [toolchain.SUITE, *PACKAGES, *PIGLIT_PARTS]
    return entry("opencl", "the OpenCL programs", recipe, make) / "root"


def piglit() -> Path:
    """Piglit's own folder."""
    return root() / LIBRARIES / "piglit"


def loader() -> Command:
    """The start of a command that runs a program of the root anywhere, as in a guest."""
    libraries = root() / LIBRARIES
    return [libraries / "ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{piglit()}/lib"]


def with_pocl(command: Command) -> Command:
    """Wraps a command to run on the host in the root, where the loader finds PoCL alone."""
    settings = ["env", f"POCL_CACHE_DIR={root().parent / 'pocl'}"]
    return toolchain.inside([*settings, *command], top=root(), share=[Path("/sys")])
