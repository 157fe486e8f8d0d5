# SPDX-License-Identifier: MIT
"""What the host itself must provide: a few packages, cargo, and user namespaces."""

import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path

from .cache import CACHE, Failure, locked, output, run_logged

PACKAGES = [
    "bubblewrap",
    "ca-certificates",
    "debian-archive-keyring",
    "g++",
    "libc6-dev",
    "mmdebstrap",
    "python3-venv",
]

# Each setting that can forbid user namespaces: the value that does, and one that does not.
NAMESPACE_SETTINGS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "16384"),
}


def _missing_packages(names: list[str]) -> list[str]:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n", *names]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    return [name for name in names if f"installed {name}" not in listed]


@functools.cache
def require_packages(*more: str) -> None:
    """Installs PACKAGES and any `more` as root or in CI, and otherwise names the missing ones."""
    if platform.machine() != "x86_64" or not shutil.which("dpkg-query"):
        raise Failure("the set-up needs Debian or Ubuntu on x86-64; a container of either will do")
    missing = _missing_packages([*PACKAGES, *more])
    if not missing:
        return
    if os.geteuid() and not os.environ.get("CI"):
        raise Failure(
            "some host packages are missing. Install them once, then try again:\n"
            f"    sudo apt-get install {' '.join(missing)}"
        )
    sudo = ["sudo", "--non-interactive"] if os.geteuid() else []
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes"]
    with locked(CACHE / "locks/host", "the host packages"):
        log = CACHE / "host-packages.log"
        # An unrelated source that cannot be reached must not stop us; the install has the say.
        subprocess.run([*apt, "update"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        install = [*apt, "install", "--no-install-recommends", *missing]
        run_logged(f"installing {' '.join(missing)}", install, log)


@functools.cache
def require_namespaces() -> None:
    """Checks that bubblewrap can run, and gives the one-time fix if it cannot."""
    require_packages()
    try:
        output(["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "true"])
    except Failure as error:
        raise Failure(f"{error}\n{namespace_fix(Path('/proc/sys'))}") from None


def namespace_fix(settings: Path) -> str:
    """Says how to allow user namespaces, given the tree of kernel settings."""
    for name, (forbids, allows) in NAMESPACE_SETTINGS.items():
        setting = settings / name.replace(".", "/")
        if setting.exists() and setting.read_text().strip() == forbids:
            return (
                "This host forbids user namespaces, which the toolchain needs. To allow them:\n"
                f"    echo {name}={allows} | sudo tee /etc/sysctl.d/60-userns.conf\n"
                "    sudo sysctl --system"
            )
    return (
        "The toolchain needs user and mount namespaces. In a container, allow them with\n"
        "    --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
    )


def cargo() -> str:
    """The path of the host's cargo, also when rustup's folder is not on the PATH yet."""
    require_packages()
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    found = shutil.which("cargo") or shutil.which("cargo", path=home / "bin")
    if not found:
        raise Failure("cargo is missing; install rustup, then run: rustup default stable")
    return found
