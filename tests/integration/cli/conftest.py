import os
import pty
import select
import subprocess
import time

import pytest

from support.processes import COMMAND


class Session:
    """A command in the background. With `terminal`, a pty is all three of its streams."""

    def __init__(self, args, *, cwd, terminal):
        self._ours, theirs = pty.openpty() if terminal else os.pipe()
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, args)],
            cwd=cwd,
            env={**os.environ, "NO_COLOR": "1", "TERM": "dumb"},
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)
        self._seen, self._place = b"", 0

    @property
    def output(self):
        return self._seen.decode(errors="replace")

    def expect(self, text):
        while (found := self._seen.find(text.encode(), self._place)) < 0:
            assert self._read(), f"{text!r} never came:\n{self.output}"
        self._place = found + len(text.encode())

    def type(self, line, end="\n"):
        os.write(self._ours, f"{line}{end}".encode())

    def finish(self):
        deadline = time.monotonic() + 60
        while self._read():
            assert time.monotonic() < deadline, self.output
        assert "Traceback" not in self.output
        return self.process.wait(10)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        print(self.output)

    def _read(self):
        assert select.select([self._ours], [], [], 60)[0], self.output
        try:
            data = os.read(self._ours, 65536)
        except OSError:  # A pty's end of file.
            return False
        self._seen += data
        return bool(data)


@pytest.fixture
def spawn(tmp_path):
    sessions = []

    def start(*args, cwd=tmp_path, terminal=False):
        sessions.append(Session(args, cwd=cwd, terminal=terminal))
        return sessions[-1]

    yield start
    for session in sessions:
        session.close()


@pytest.fixture
def shared_server(temporal_server, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)


@pytest.fixture
def cli():
    """A command in this process, which saves a second of imports."""
    from typer.testing import CliRunner

    from outlast.cli.app import app

    return lambda *args, **options: CliRunner().invoke(
        app, list(map(str, args)), catch_exceptions=False, **options
    )
