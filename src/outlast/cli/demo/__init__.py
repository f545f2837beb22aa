"""`outlast demo`: a run that outlasts its worker."""

from typing import TYPE_CHECKING

from outlast.base.lazy import lazy_names

if TYPE_CHECKING:
    from .story import run_demo as run_demo
else:
    __getattr__ = lazy_names(globals(), {"story": ["run_demo"]})
