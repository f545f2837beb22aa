import subprocess
import sys
from pathlib import Path

import pytest

from support import MODEL
from support.processes import environment

EXAMPLES = Path(__file__).parents[3] / "examples"


class Program(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as output:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)

    @property
    def output(self):
        return self.log.read_text()


@pytest.fixture
def example(temporal_server, model_server, store_url, tmp_path):
    """`example(file, *arguments, **variables)` starts an example as its README says, in `tmp_path`."""
    started = []

    def start(file, *arguments, **variables):
        env = environment({"TEMPORAL_ADDRESS": temporal_server.address, "OUTLAST_MODEL": MODEL, **variables})
        command = [sys.executable, EXAMPLES / file, *map(str, arguments)]
        started.append(Program(command, tmp_path / f"{len(started)}.log", env=env, cwd=tmp_path))
        return started[-1]

    yield start
    for program in started:
        program.kill()
        program.wait()
        print(program.output)
    assert model_server.invalid == []
