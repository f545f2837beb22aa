"""Naming a test's objects so that a worker in another process can load them."""

import importlib
import importlib.util
import sys
from dataclasses import dataclass
from typing import Any

from outlast.base.errors import InvalidInput

# Under another name, a script does not run its `if __name__ == "__main__"` block again.
_SCRIPT = "outlast_test_script"


@dataclass(frozen=True)
class Reference:
    """A name at the top level of a module."""

    module: str
    file: str
    name: str

    @classmethod
    def to(cls, value: object, what: str) -> "Reference":
        # A module takes its place in `sys.modules` when its import ends, so the one that defines it is first.
        script = sys.modules["__main__"]
        for key, module in sorted(sys.modules.items(), key=lambda item: item[1] is script):
            names = getattr(module, "__dict__", {})
            for name in [name for name, each in list(names.items()) if each is value]:
                if names.get("__file__"):
                    return cls(_SCRIPT if module is script else key, names["__file__"], name)
        raise InvalidInput(
            f"A worker that can be killed has its own process, which must import {what}. "
            "Assign it to a name at the top level of a module, such as the test's."
        )

    def load(self) -> Any:
        key = self.module
        if key not in sys.modules and not _importable(key, self.file):
            spec = importlib.util.spec_from_file_location(key, self.file)
            assert spec
            assert spec.loader
            sys.modules[key] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        return getattr(importlib.import_module(key), self.name)


def _importable(key: str, file: str) -> bool:
    """Pytest can load a test under a name that `import` would not find."""
    try:
        spec = importlib.util.find_spec(key)
    except ImportError:
        return False
    return spec is not None and spec.origin == file
