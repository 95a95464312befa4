"""Builds leveret, and describes the machine and the source that a report is about."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

from .brokers import Failure

ROOT = Path(__file__).resolve().parents[2]


def build() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--bin=leveret", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    return next(Path(path) for line in output.splitlines() if (path := json.loads(line).get("executable")))


def _ask(*command: str | Path) -> str:
    try:
        return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def file_system(directory: Path) -> str:
    """The type of the file system that holds `directory`, which must be on a disk."""
    kind = _ask("df", "--output=fstype", directory).splitlines()[-1]
    if kind in ("tmpfs", "ramfs"):
        raise Failure(f"{directory} is in memory, where a sync costs nothing; put --data-dir on a disk")
    return kind


def stolen_seconds() -> float:
    """For how long a hypervisor has kept this machine's CPUs from running."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def describe(data: Path) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "CPU": f"{model[1] if model else platform.machine()}, {os.cpu_count()} logical",
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB",
        "file system": file_system(data),
        "kernel": f"{platform.system()} {platform.release()}",
        "load average at the start": f"{os.getloadavg()[0]:.2f}",
        "commit": _ask("git", "describe", "--always", "--dirty"),
    }
