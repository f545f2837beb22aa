"""What each command does. `commands` has their options. Each module here is imported on first use."""

from typing import TYPE_CHECKING

from outlast.base.lazy import lazy_names

__all__ = [
    "attach",
    "audits",
    "changes",
    "console",
    "evaluations",
    "explain",
    "filters",
    "prune",
    "reports",
    "resume",
    "run",
    "signals",
    "transcripts",
    "worker",
]

if TYPE_CHECKING:
    from . import (
        attach,
        audits,
        changes,
        console,
        evaluations,
        explain,
        filters,
        prune,
        reports,
        resume,
        run,
        signals,
        transcripts,
        worker,
    )
else:
    __getattr__ = lazy_names(globals(), __all__)
