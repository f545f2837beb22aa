"""The agents of a Python file."""

import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path

from pydantic import ValidationError

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.records import explain
from outlast.base.text import describe


def load_agents(file: Path) -> list[Agent]:
    """Run a Python file, and return the agents among its globals and in its lists."""
    found: dict[Agent, None] = {}
    for value in list(run_file(file.resolve()).values()):
        items = value if isinstance(value, list | tuple) else [value]
        found.update((item, None) for item in items if isinstance(item, Agent))
    if not found:
        raise InvalidInput(f'{file} defines no Agent. Add one at its top level: agent = Agent("name", ...).')
    return list(found)


def run_file(file: Path) -> dict[str, object]:
    # Under its own name, a neighbour that imports the file gets this copy. It must not hide a library.
    own_name = file.stem.isidentifier() and file.stem not in sys.modules
    if own_name and (other := importlib.util.find_spec(file.stem)):
        own_name = other.origin == str(file)
    name = file.stem if own_name else "outlast_agent_file"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        place = f", line {lines[-1]}" if lines else ""
        cause = f"{error.title}: {explain(error)}" if isinstance(error, ValidationError) else describe(error)
        raise InvalidInput(f"Cannot load {file}{place}: {cause}") from error
    return vars(module)
