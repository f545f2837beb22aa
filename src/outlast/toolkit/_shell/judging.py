"""What a command line would do, as subjects for the policy."""

import os
import posixpath
import re

from outlast.base.errors import ToolError
from outlast.base.text import clip, scrub
from outlast.core.policy.rules import Subject
from outlast.git.repository import inside
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace
from outlast.toolkit.tool import Intent

from .access import approval_opens, needs_approval_for_git
from .mounts import reserved_paths
from .parsing import parse
from .sandbox import Sandbox, find_bubblewrap
from .watching import Watch

MAX_COMMAND = 64 * 1024
MAX_SUBJECTS = 500
_STREAMS = re.compile(r"/dev/(null|zero|u?random|stdin|stdout|stderr|fd/[012])")
_ANY_PROGRAM = Subject(act="exec", target="$program", unseen="it is any program")


def check_command(command: str) -> None:
    if len(command) > MAX_COMMAND or len(command.encode(errors="replace")) > MAX_COMMAND:
        raise ToolError(f"The command is over {MAX_COMMAND:,} bytes. Put it in a file and run that.")
    if "\0" in command or scrub(command) != command:
        raise ToolError("The command holds a NUL or a broken character, which a shell cannot take.")
    if not command.strip():
        raise ToolError("The command is empty.")


def command_intent(ctx: ToolContext, command: str, sandbox: Sandbox, read_only: bool = False) -> Intent:
    """One `exec` subject for each command of the line, and a `read` or `write` for each redirect.

    What cannot be told from the words is left to the sandbox, and is a doubt where there is none. A
    `read_only` line counts as a read only where a sandbox holds it to that.
    """
    check_command(command)
    workspace, line = Workspace(ctx), parse(command)
    subjects = [
        Subject(act="exec", target=program.target, aliases=tuple(dict.fromkeys(program.aliases)))
        for program in line.programs
    ] or [Subject(act="exec", target=command.strip())]
    has_bubblewrap = not sandbox.isolated and find_bubblewrap().program is not None
    reads = read_only and has_bubblewrap
    shortfall = None if reads else sandbox.shortfall()
    confined = has_bubblewrap and not shortfall
    if confined and line.doubts:
        subjects.append(Subject(act="exec", target=clip(command.strip(), 300), unseen=line.doubts[0]))
    files = dict.fromkeys((act, path) for act, path in line.files if act == "read" or not reads)
    if len(set(subjects)) + len(files) > MAX_SUBJECTS:
        raise ToolError(f"The line has over {MAX_SUBJECTS} commands and redirects. Split it up.")
    has_scratch = sandbox.isolated or has_bubblewrap
    subjects += [
        workspace.subject(act, path)
        for act, path in files
        if not _STREAMS.fullmatch(path) and not (has_scratch and _is_scratch(ctx, workspace.root, path))
    ]
    if confined:
        subjects = _less_ignored(ctx, subjects)
    unknown = [] if confined else [*line.doubts, *line.computed][:1]
    doubts = [*(f"the command cannot be judged: {why}" for why in unknown), *filter(None, [shortfall])]
    opens = approval_opens(ctx, command) if confined and not reads else None
    if opens and needs_approval_for_git(ctx, (each for each in subjects if each.act == "exec")):
        doubts.append('git changes the repository only with an approval, or with the rule "write:.git/**"')
    return Intent(
        subjects=tuple(dict.fromkeys(subjects)),
        doubt="; and ".join(doubts) or None,
        preview=(lambda: opens) if opens else None,
        read_only=reads,
    )


def _less_ignored(ctx: ToolContext, subjects: list[Subject]) -> list[Subject]:
    """Where any program may run, and so write an ignored file, a redirect to one needs no rule either."""

    def lacks_rule(subject: Subject) -> bool:
        return (ruling := ctx.gate.judge_subject(subject)).effect == "ask" and not ruling.rule

    writes = [each for each in subjects if each.act == "write" and lacks_rule(each)]
    if not writes or ctx.gate.judge_subject(_ANY_PROGRAM).effect != "allow":
        return subjects
    state = Watch(ctx)
    free = {each for each in writes if state.ignored.has_file(state.root, each.target)}
    return [each for each in subjects if each not in free]


def _is_scratch(ctx: ToolContext, root: str, path: str) -> bool:
    """Whether the path is in the sandbox's /tmp, where the workspace may be too."""
    if not path.startswith("/tmp/") or ".." in path.split("/"):
        return False
    spellings = (posixpath.normpath(path), os.path.realpath(path))
    return not any(inside(spelling, kept) for spelling in spellings for kept in (root, *reserved_paths(ctx)))
