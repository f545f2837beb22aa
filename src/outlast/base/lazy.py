"""A package's names, loaded on first use."""

from collections.abc import Callable, Collection, Mapping
from typing import Any


def lazy_names(
    package: dict[str, Any], modules: Mapping[str, Collection[str]], subpackages: Collection[str] = ()
) -> Callable[[str], object]:
    """The `__getattr__` for the package with these globals. `modules` has the names of each module."""

    def load(module: str) -> object:
        # Unlike `import_module`, this goes through Temporal's sandbox, which would otherwise load a copy.
        return __import__(f"{package['__name__']}.{module}", fromlist=["__name__"])

    def find(name: str) -> object:
        if name in subpackages:
            return load(name)
        for module, names in modules.items():
            if name in names:
                package[name] = value = getattr(load(module), name)
                return value
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return find
