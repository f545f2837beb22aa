"""The hardware and software that a figure was measured on."""

import platform
import re
import subprocess
from pathlib import Path

import psutil

from outlast.embedded import find_temporal


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    temporal = subprocess.check_output([find_temporal(), "--version"], text=True).strip()
    return (
        f"{named[1] if named else platform.machine()}, {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; {platform.system()} {platform.machine()}; "
        f"Python {platform.python_version()}; {temporal}"
    )
