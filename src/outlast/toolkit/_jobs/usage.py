"""How much a sandbox uses, and may use.

Use is measured from outside. A limit on address space would break Node, the JVM and Go, which reserve far
more than they touch, and few workers may make control groups.
"""

import mmap
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

_PROPORTIONAL = re.compile(rb"^Pss: +(\d+)", re.MULTILINE)


class Usage(NamedTuple):
    """Bytes of memory, and a count of processes and threads."""

    memory: int = 0
    processes: int = 0


@cache
def available_memory() -> int:
    """The machine's memory, or the limit of the worker's container or service if that is lower."""
    files = [Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    with suppress(OSError):
        for group in map(Path, re.findall(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())):
            files += ["/sys/fs/cgroup" / each / "memory.max" for each in (group, *group.parents)]
    limits = [psutil.virtual_memory().total]
    for file in files:
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def members(root: Path) -> list[Path]:
    """The /proc folder of each process in the sandbox whose files are at `root`, but for process 1."""
    try:
        return [each for each in (root / "proc").iterdir() if each.name.isdigit() and each.name != "1"]
    except OSError:
        return []


def measure(root: Path, tmpfs: Iterable[str], room: Usage) -> Usage:
    """What the processes hold, with the files in `tmpfs`. It is exact where it is more than `room`."""
    resident, threads, files = {}, 0, 0
    if len(processes := members(root)) > room.processes:
        return Usage(0, len(processes))
    for process in processes:
        with suppress(OSError, IndexError):
            fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
            threads, resident[process] = threads + int(fields[17]), int(fields[21]) * mmap.PAGESIZE
    for place in tmpfs:
        with suppress(OSError):
            inside = root / place.lstrip("/")
            # A later mount may have covered it with the machine's own folder.
            if not Path(place).exists() or Path(place).stat().st_dev != inside.stat().st_dev:
                space = os.statvfs(inside)
                files += (space.f_blocks - space.f_bfree) * space.f_frsize
    if files + sum(resident.values()) > room.memory:
        # Forked processes share most of their pages. Counting each page once is slow.
        for process in resident:
            try:
                found = _PROPORTIONAL.search((process / "smaps_rollup").read_bytes())
            except OSError:
                found = None
            if found or not process.exists():
                resident[process] = int(found[1]) * 1024 if found else 0
    return Usage(files + sum(resident.values()), threads)
