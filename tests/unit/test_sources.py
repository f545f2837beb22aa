"""Rules for the source that neither the linter nor import-linter can state."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = {
    file.resolve() for folder in ("src", "workflows", "activities") for file in (ROOT / folder).rglob("*.py")
}


def test_records_change_through_replace_which_checks_the_names():
    unchecked = [
        str(file.relative_to(ROOT))
        for file in SOURCES
        if "model_copy" in (text := file.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "model_copy"
        if any(keyword.arg != "deep" for keyword in node.keywords)
    ]
    assert unchecked == ["src/outlast/base/records.py"]


@pytest.mark.parametrize(
    "name", ["outlast", "outlast.toolkit", "outlast.testing", "outlast.toolkit._mcp.client"]
)
def test_every_lazy_name_loads_and_no_other_does(name):
    package = importlib.import_module(name)
    assert [each for each in package.__all__ if not hasattr(package, each)] == []
    with pytest.raises(AttributeError, match="has no attribute 'missing'"):
        _ = package.missing
