"""What a command may reach, and whether this machine can hold it to that."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import ByteSize, Field, field_validator, model_validator

from outlast.base.records import InputModel
from outlast.base.text import clip
from outlast.toolkit._jobs.hosts import Host
from outlast.toolkit._jobs.usage import Usage, available_memory

from .network import can_block_ports

ISOLATION = ("--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL")
KERNEL_FOLDERS = ("--proc", "/proc", "--dev", "/dev")
_INSTALL = (
    "Install bubblewrap on Linux (`apt install bubblewrap`, `dnf install bubblewrap` or "
    "`conda install -c conda-forge bubblewrap`), or use Sandbox.external() if the worker is isolated already"
)
_APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR = (
    "AppArmor keeps it from using user namespaces, as on Ubuntu 24.04. To let it, run `sudo apt install "
    "bubblewrap apparmor-profiles && sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict "
    "/etc/apparmor.d/ && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`, and restart the "
    "worker. That profile is for /usr/bin/bwrap, which must be the first bwrap on PATH"
)
PROCESSES = 4096
_INHERITED = (
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "PYENV_ROOT", "PYENV_VERSION"),
    *("CARGO_HOME", "RUSTUP_HOME", "GOROOT", "JAVA_HOME"),
)


class Sandbox(InputModel):
    """What a command may reach besides the workspace, the system and the toolchains on PATH.

    Attributes:
        network: The hosts that it may reach, such as `["packages.example.com"]`. True is the whole network,
            except Temporal.
        memory: What a run's commands may use together: bytes, or text such as `"4GiB"`. Unset: half of what
            the worker has.
        processes: How many processes and threads they may have together. Unset: 4,096.
        read: Absolute paths that it may also read.
        env: Names of the worker's variables to pass through, or names with their values.
        isolated: The worker is isolated already, so commands run as they are. See `external`.
    """

    network: bool | tuple[str, ...] = False
    memory: ByteSize | None = Field(default=None, ge=16 * 2**20)
    processes: int | None = Field(default=None, gt=0, strict=True)
    read: tuple[Path, ...] = ()
    env: tuple[str, ...] | dict[str, str] = Field(default=(), repr=False)
    isolated: bool = False

    @classmethod
    def external(cls, *, env: tuple[str, ...] | list[str] | dict[str, str] = ()) -> Self:
        """Declare that the worker is isolated already, as in a container of its own."""
        return cls.model_validate({"isolated": True, "env": env})

    @field_validator("network", mode="before")
    @classmethod
    def _hosts(cls, network: object) -> object:
        if isinstance(network, str):
            raise ValueError('give true, false or a list of hosts, as in ["packages.example.com"]')
        for entry in network if isinstance(network, list | tuple) else ():
            Host.parse(str(entry))
        return network

    @field_validator("read")
    @classmethod
    def _absolute(cls, paths: tuple[Path, ...]) -> tuple[Path, ...]:
        expanded = tuple(Path(os.path.normpath(os.path.expanduser(path))) for path in paths)  # noqa: PTH111
        for path in expanded:
            if not path.is_absolute() or path.parts[1:2] in ((), ("proc",), ("dev",)):
                raise ValueError(f'"{path}" must be an absolute path, other than /, /proc and /dev')
        return expanded

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(
                    f'env has "{clip(name.partition("=")[0], 80)}", which needs to be a name alone'
                )
        if self.isolated and self.read:
            raise ValueError("an isolated worker's commands can read all that it can, so leave out `read`")
        if self.isolated and (self.hosts or self.memory or self.processes):
            raise ValueError("nothing confines an isolated worker's commands, so give it no hosts or limits")
        return self

    @property
    def reaches_out(self) -> bool:
        """Whether a command can reach hosts that nobody has named."""
        return self.network is True or self.isolated

    @property
    def hosts(self) -> tuple[str, ...]:
        return () if isinstance(self.network, bool) else self.network

    @property
    def limit(self) -> Usage:
        return Usage(self.memory or available_memory() // 2, self.processes or PROCESSES)

    def bubblewrap(self) -> str | None:
        """The program that confines a command, if one does."""
        return None if self.isolated else find_bubblewrap().program

    def shortfall(self) -> str | None:
        """Why this machine cannot confine a command as described, if it cannot."""
        if self.isolated:
            return None
        if (found := find_bubblewrap()).problem:
            return f"the command would run with no sandbox, because {found.problem}. {found.remedy}"
        if self.network is True and not can_block_ports():
            return (
                "the command could reach Temporal and answer its own requests, because blocking that "
                "needs Landlock's network rules (Linux 6.7 or later, on x86-64 or ARM64)"
            )
        return None

    def environment(self, workspace: str, scratch: str, more: dict[str, str]) -> dict[str, str]:
        """All the variables that a command gets. `scratch` is an empty folder that lasts as long as it."""
        return {
            "LANG": "C.UTF-8",
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            "PATH": os.pathsep.join([f"{workspace}/.venv/bin", *search_path()]),
            "HOME": str(Path.home()),
            "TERM": "dumb",
            # Bytecode in the workspace may be stale or planted, and this keeps Python from reading it.
            "PYTHONPYCACHEPREFIX": f"{scratch}/pycache",
            "PYTHONUNBUFFERED": "1",
            **more,
            **(
                self.env
                if isinstance(self.env, dict)
                else {name: os.environ[name] for name in self.env if name in os.environ}
            ),
        }


def search_path() -> list[str]:
    """The worker's PATH, less the entries that depend on the current folder."""
    return list(dict.fromkeys(os.path.normpath(entry) for entry in os.get_exec_path() if entry[:1] == "/"))


@dataclass(frozen=True, slots=True)
class Bubblewrap:
    """The program if it works here, and else the problem."""

    program: str | None = None
    problem: str | None = None
    remedy: str = _INSTALL


def find_bubblewrap() -> Bubblewrap:
    program = shutil.which("bwrap", path=os.pathsep.join(search_path()))
    return _try_out(program) if program else Bubblewrap(problem="bwrap is not on PATH")


@lru_cache
def _try_out(program: str) -> Bubblewrap:
    trial = [program, *ISOLATION, "--ro-bind", "/", "/", *KERNEL_FOLDERS, "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, env={}, check=False)
    except OSError as error:
        return Bubblewrap(problem=f"{program} cannot be started ({error.strerror})")
    if done.returncode:
        said = clip(done.stderr.decode(errors="replace").strip(), 200)
        problem = f"bwrap, which needs user namespaces, fails here ({said})"
        return Bubblewrap(problem=problem, remedy=_APPARMOR if _is_apparmor(said) else _INSTALL)
    return Bubblewrap(program=program)


def _is_apparmor(said: str) -> bool:
    """AppArmor lets the namespace be made, and then refuses the first thing that is done in it."""
    with suppress(OSError):
        return _APPARMOR_SETTING.read_text().strip() == "1" and bool(re.search("uid map|RTM_NEW", said))
    return False
