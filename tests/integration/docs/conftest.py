import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from outlast.embedded import find_temporal
from outlast.models.vendors import VENDORS
from support import MODEL, call, say


def until(condition, describe):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.02)
    return value


class Program:
    def __init__(self, nursery, job, logs):
        logs.mkdir()
        self.out, self.err, self._status = files = [logs / name for name in ("out", "err", "status")]
        for file in files:
            file.touch()
        print(json.dumps({**job, **{file.name: str(file) for file in files}}), file=nursery.stdin, flush=True)
        self.pid, self.argv = int(nursery.stdout.readline()), job["argv"]

    def output(self):
        return f"{self.out.read_text()}{self.err.read_text()}"

    def succeed(self):
        status = int(until(self._status.read_text, self.output))
        assert status == 0, f"{self.argv}\n{self.output()}"
        return self.out.read_text()

    def serving(self):
        until(lambda: "Serving" in self.output() or self._status.read_text(), self.output)
        assert "Serving" in self.output()
        return self

    def kill(self):
        if not self._status.read_text():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)


class Reader:
    """Someone who tries the docs out in a scratch folder."""

    def __init__(self, nursery, folder, logs, ports):
        self.nursery, self.folder, self.logs, self.ports = nursery, folder, logs, ports
        self.programs = []

    def python(self, *argv, **variables):
        # An address in a variable, such as a collector's, stands for a server of the reader's own.
        own = f"http://127.0.0.1:{self.ports[0]}"
        variables = {name: own if "://" in value else value for name, value in variables.items()}
        job = {"argv": argv, "cwd": str(self.folder), "env": {**os.environ, **variables}, "ports": self.ports}
        self.programs.append(Program(self.nursery, job, self.logs / str(len(self.programs))))
        return self.programs[-1]

    def outlast(self, *arguments, **variables):
        return self.python("-m", "outlast", *arguments, **variables)

    def temporal(self, *arguments):
        assert not any(each.startswith(("--address", "--profile", "--env")) for each in arguments)
        done = subprocess.run(
            [find_temporal(), *arguments], capture_output=True, text=True, timeout=60, check=False
        )
        assert done.returncode == 0, f"{arguments}\n{done.stdout}{done.stderr}"

    def write(self, name, text):
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def open_request(self, run_id):
        """The id of a request, of this run if one is named."""

        def found():
            requests = json.loads(self.outlast("inbox", "--json").succeed())
            return [each["request_id"] for each in requests if run_id in (None, each["run_id"])]

        return until(found, lambda: "No request came.")[0]


@pytest.fixture(scope="session")
def nursery():
    command = [sys.executable, "-u", Path(__file__).with_name("nursery.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def respond(request):
    if "refund" in request.tool_names and not request.turn:
        return call("refund", order_id="1042", cents=1999)
    if b"Take three turns" in request.raw and request.turn < 2:
        return call("list_files", pattern=f"*.{request.turn}")
    return say("Done.")


@pytest.fixture
def reader(nursery, temporal_server, model_server, tmp_path, tmp_path_factory, monkeypatch):
    model_server.respond = respond
    for vendor in VENDORS.values():
        monkeypatch.setenv(vendor.address_env, f"{model_server.url}/v1")
        monkeypatch.setenv(vendor.key_env, model_server.api_key)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("OUTLAST_MODEL", MODEL)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    ports = [int(address.rpartition(":")[2]) for address in (model_server.url, temporal_server.address)]
    reader = Reader(nursery, tmp_path, tmp_path_factory.mktemp("logs"), ports)
    yield reader
    for program in reader.programs:
        program.kill()
    assert model_server.invalid == []
