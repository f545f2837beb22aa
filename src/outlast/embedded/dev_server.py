"""One Temporal dev server, whose database, log and remembered ports live in one folder.

The folder is the only state, so any process can find, share or stop a server that another one started.
"""

import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from outlast.embedded.binary import NO_VERSION_CHECK, find_temporal
from outlast.embedded.errors import TemporalUnavailable

_HOST = "127.0.0.1"
# Below the range that systems hand to outgoing connections, so a remembered port stays free.
_PORTS = range(20_000, 32_000)
_INHERITED = ("PATH", "HOME", "TMPDIR")
_START_SECONDS = 60
_STOP_SECONDS = 5
_POLL_SECONDS = 0.02
_TUNING = (
    "--sqlite-pragma=journal_mode=WAL",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=2000",
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
    '--dynamic-config-value=history.workflowIdReuseMinimalInterval="0s"',
    # Without this, no timer or retry comes due in less than a second.
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="20ms"',
    # A frozen worker's open polls would each take a task, and hold it until that times out.
    '--dynamic-config-value=frontend.keepAliveTime="5s"',
    '--dynamic-config-value=frontend.keepAliveTimeout="8s"',
    # Otherwise erasing a run that has just ended takes a minute or more.
    "--dynamic-config-value=history.transferProcessorEnsureCloseBeforeDelete=false",
)


@dataclass(frozen=True)
class ServerInfo:
    """Where a running embedded server is."""

    address: str
    ui_url: str
    pid: int


class _Launch(BaseModel, frozen=True):
    pid: int
    port: int
    ui_port: int

    @property
    def info(self) -> ServerInfo:
        return ServerInfo(f"{_HOST}:{self.port}", f"http://{_HOST}:{self.ui_port}", self.pid)


class DevServer:
    """A detached dev server on loopback. Its methods block, and callers that share a folder take turns."""

    def __init__(self, folder: Path, *, tuned: bool = True) -> None:
        self.folder = Path(folder).resolve()
        self.log = self.folder / "server.log"
        self._record = self.folder / "server.json"
        self._tuned = tuned

    @property
    def address(self) -> str:
        """The `host:port` of the latest start. A restart keeps it unless the port has been taken."""
        if launch := self._last_launch():
            return launch.info.address
        raise TemporalUnavailable(f"The server in {self.folder} has no address yet. Start it first.")

    def info(self) -> ServerInfo | None:
        """The server, if it is running."""
        launch = self._running()
        return launch.info if launch else None

    def start(self) -> ServerInfo:
        """Start the server unless it is running, and return once it answers."""
        launch = self._running() or self._launch()
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(launch):
            if _has_ended(launch.pid):
                raise self._failure("stopped as it started")
            if time.monotonic() > deadline:
                self.kill()
                raise self._failure(f"did not answer in {_START_SECONDS} s")
            time.sleep(_POLL_SECONDS)
        return launch.info

    def stop(self) -> bool:
        """Stop the server, by force if it is slow. Its data stays. False if it was not running."""
        return self._end(signal.SIGTERM, signal.SIGKILL)

    def kill(self) -> bool:
        """End the server as a crash would. False if it was not running."""
        return self._end(signal.SIGKILL)

    def _last_launch(self) -> _Launch | None:
        try:
            return _Launch.model_validate_json(self._record.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def _running(self) -> _Launch | None:
        if launch := self._last_launch():
            # Process ids are reused, so the id alone proves nothing.
            with suppress(psutil.Error):
                process = psutil.Process(launch.pid)
                if "start-dev" in process.cmdline() and Path(process.cwd()) == self.folder:
                    return launch
        return None

    def _launch(self) -> _Launch:
        program = find_temporal()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        last = self._last_launch()
        port = _free_port(last.port if last else None)
        ui_port = _free_port(last.ui_port if last else None, besides=port)
        options = [f"--ip={_HOST}", f"--port={port}", f"--ui-port={ui_port}", "--db-filename=temporal.db"]
        options += [NO_VERSION_CHECK, *(_TUNING if self._tuned else ())]
        for file in (self.log, self._record):
            file.touch(mode=0o600)
        try:
            # It appends, so that the log can be emptied while it runs.
            os.truncate(self.log, 0)
            with self.log.open("ab") as log:
                process = subprocess.Popen(
                    [program, "server", "start-dev", *options],
                    cwd=self.folder,
                    env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    umask=0o077,
                )
        except OSError as error:
            raise TemporalUnavailable(f"Cannot run {program}: {error.strerror}. Install it again.") from error
        launch = _Launch(pid=process.pid, port=port, ui_port=ui_port)
        self._record.write_text(launch.model_dump_json())
        threading.Thread(target=process.wait, name="outlast-reaper", daemon=True).start()
        return launch

    def _end(self, *signals: signal.Signals) -> bool:
        launch = self._running()
        if launch is None:
            return False
        for number in signals:
            with suppress(ProcessLookupError):
                os.killpg(launch.pid, number)
            deadline = time.monotonic() + _STOP_SECONDS
            while time.monotonic() < deadline:
                if _has_ended(launch.pid):
                    return True
                time.sleep(_POLL_SECONDS)
        raise self._failure(f"(process {launch.pid}) does not stop")

    def _failure(self, what: str) -> TemporalUnavailable:
        ending = self.log.read_text(errors="replace").strip()[-600:]
        return TemporalUnavailable(
            f"The embedded Temporal server {what}. See {self.log}, which ends:\n{ending}"
        )


def _free_port(preferred: int | None, besides: int | None = None) -> int:
    port = preferred or secrets.choice(_PORTS)
    for _ in range(100):
        if port != besides:
            with suppress(OSError), socket.create_server((_HOST, port)):
                return port
        port = secrets.choice(_PORTS)
    raise TemporalUnavailable(f"Cannot listen on {_HOST}. Set TEMPORAL_ADDRESS to a server elsewhere.")


def _answers(launch: _Launch) -> bool:
    """The web UI relays this request, so one answer shows that the UI, server and namespace are ready."""
    try:
        socket.create_connection((_HOST, launch.port), timeout=2).close()
        with closing(HTTPConnection(_HOST, launch.ui_port, timeout=2)) as connection:
            connection.request("GET", "/api/v1/namespaces/default")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def _has_ended(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        # Containers often have nothing that reaps. A zombie holds its ports until its last thread ends.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
