"""`outlast demo`: a run that outlasts its worker."""

from typing import TYPE_CHECKING

from outlast.base.lazy import lazy_names

__all__ = ["run_demo"]

if TYPE_CHECKING:
    from .story import run_demo
else:
    __getattr__ = lazy_names(globals())
