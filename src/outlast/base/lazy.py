"""A package's names, loaded on first use."""

import ast
import io
from collections.abc import Callable, Collection
from functools import cache
from typing import Any


def lazy_names(package: dict[str, Any], subpackages: Collection[str] = ()) -> Callable[[str], object]:
    """The `__getattr__` for the package with these globals.

    It finds each name by the package's `from .module import name` lines under `if TYPE_CHECKING`, so that
    a program gets exactly what a type checker sees.
    """

    def load(module: str) -> object:
        # Unlike `import_module`, this goes through Temporal's sandbox, which would otherwise load a copy.
        return __import__(f"{package['__name__']}.{module}", fromlist=["__name__"])

    def find(name: str) -> object:
        if name in subpackages:
            return load(name)
        if name not in package["__all__"]:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        module = _origins(package["__file__"])[name]
        package[name] = value = getattr(load(module), name)
        return value

    return find


@cache
def _origins(path: str) -> dict[str, str]:
    with io.open_code(path) as source:  # Temporal's sandbox forbids `open`.
        imports = (node for node in ast.walk(ast.parse(source.read())) if isinstance(node, ast.ImportFrom))
    return {alias.name: node.module for node in imports if node.module for alias in node.names}
