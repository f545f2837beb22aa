"""The shell: judging a command line, and running it in a sandbox."""

from typing import TYPE_CHECKING

from outlast.base.lazy import lazy_names

__all__ = ["Completed", "Sandbox", "command_intent", "run_command", "shell"]

# Every agent file needs `Sandbox`, and only those with a shell need the parser.
if TYPE_CHECKING:
    from .judging import command_intent
    from .running import Completed, run_command
    from .sandbox import Sandbox
    from .tools import shell
else:
    __getattr__ = lazy_names(globals())
