"""What one simple command runs: its other spellings, the lines inside it, and what stays unknown."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from outlast.base.text import clip

from .words import Word


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MAX_ALIASES = 32 * 1024
_SHELLS = _names("sh bash dash zsh ksh ash fish csh tcsh rbash")
_TAKE_A_LINE = _names("eval trap watch su runuser script flock parallel")
_WRAPPERS = _TAKE_A_LINE | _names(
    "env command builtin exec time coproc xargs nohup nice ionice chrt taskset timeout setsid stdbuf sudo "
    "doas chroot unshare nsenter setpriv prlimit strace ltrace busybox npx uvx"
)
_RUNNERS = _names("uv poetry pipenv pdm hatch conda mamba micromamba bundle npm pnpm yarn pyenv")
_FIND_RUNS = _names("-exec -execdir -ok -okdir")
# Keywords, and builtins that run text, evaluate it as arithmetic or change what later words mean.
_OPAQUE = _names(
    ". source eval trap alias unalias bind builtin caller compgen complete compopt coproc declare typeset "
    "local readonly enable fc getopts hash history jobs let mapfile readarray read shopt unset pushd popd "
    "if then elif else fi for while until do done case esac select function in { } ! [[ ]]"
)
_SPECIAL = re.compile(
    r"BASH\w*|PS\d|S?RANDOM|OPTIND|HISTCMD|SECONDS|MAILCHECK|CDPATH|ENV|SHELLOPTS|POSIXLY_CORRECT"
)
# A name that neither bash nor a program takes for a setting, as they take PATH.
PLAIN_VARIABLE = re.compile(r"[a-z][a-z0-9_]*|[A-Z_]")
_SAFE_OPTIONS = re.compile(r"[-+][euxv]*o?|pipefail|errexit|nounset|xtrace")


@dataclass(slots=True)
class Program:
    """`words` leaves out the leading assignments. `lines` are arguments that are run as shell lines.

    `doubts` say why it may run a command that is not listed, and `computed` why an argument is not known.
    """

    target: str
    words: Sequence[Word]
    aliases: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    computed: list[str] = field(default_factory=list)


def read_program(words: Sequence[Word]) -> Program:
    assignments = list(takewhile(lambda word: word.assigns, words))
    program = Program(" ".join(word.shown for word in words), words[len(assignments) :])
    program.doubts += _assignment_doubts(assignments)
    if not program.words:
        return program
    name, *arguments = program.words
    if "=" in name.value:
        program.doubts.append(f"{_named(name)} may be an assignment")
    if name.value != "echo" and (unknown := next((word for word in arguments if word.unknown), None)):
        program.computed.append(f"the value of {_named(unknown)} is not known until it runs")
    if name.value in ("read", "[["):
        program.computed.append(f"what {_named(name)} does cannot be told from its words")
    room = _MAX_ALIASES + 2 * len(program.target)
    for at in _starts(program.words):
        first, *rest = program.words[at:]
        spellings = {first.shown, posixpath.basename(first.value)}
        for alias in sorted(" ".join([spelling, *(word.shown for word in rest)]) for spelling in spellings):
            room -= len(alias)
            if alias != program.target:
                program.aliases.append(alias)
        if at == 0 or name.value in ("command", "time"):
            program.doubts += _builtin_doubts(first, rest, wrapped=at > 0)
        _look_inside(program, at)
        if room < 0:
            program.doubts.append(f"{_named(name)} has too many arguments that could be commands")
            break
    return program


def _starts(words: Sequence[Word]) -> Iterator[int]:
    """Where a command may start. A wrapper's options are not known, so that is at any of its arguments."""
    yield 0
    name, values = posixpath.basename(words[0].value), [word.value for word in words]
    if name == "command" and values[1:2] in (["-v"], ["-V"]):
        return
    if name == "find":
        first = next((at for at, value in enumerate(values) if value in _FIND_RUNS), len(values))
    elif name in _RUNNERS:
        first = next((at for at, value in enumerate(values) if value in ("run", "exec")), len(values))
    else:
        first = 0 if name in _WRAPPERS else len(values)
    yield from (at for at in range(first + 1, len(values)) if not values[at].startswith("-"))


def _look_inside(program: Program, at: int) -> None:
    first, *rest = program.words[at:]
    name, values = posixpath.basename(first.value), [word.value for word in rest]
    # A pattern that ends in a fixed suffix, such as `*.py`, names a wrapper's files and not its command.
    if not first.literal and (at == 0 or not re.search(r"\.\w+$", first.value)):
        program.doubts.append(f"the command that {_named(first)} names is not known until it runs")
    runs_a_script = bool(rest) and rest[0].literal and not values[0].startswith(("-", "+", "/dev/", "/proc/"))
    splits = name == "env" and any(re.match(r"-\w*S|--s", value) for value in values)
    if splits or (name in _SHELLS and not runs_a_script) or (name in _TAKE_A_LINE and rest):
        program.doubts.append(f"{_named(first)} runs text as commands")
        texts = [value for value in values if not value.startswith("-")]
        program.lines += [" ".join(texts)] if name == "eval" else texts
    elif name == "xargs" and any(posixpath.basename(value) in _WRAPPERS | _SHELLS for value in values):
        program.doubts.append('"xargs" takes the command to run from its input')
    elif name == "find" and any(flag in _FIND_RUNS and "{}" in value for flag, value in pairwise(values)):
        program.doubts.append('"find" runs the files that it finds')


def _builtin_doubts(first: Word, rest: Sequence[Word], *, wrapped: bool) -> Iterator[str]:
    name, values = first.value, [word.value for word in rest]
    if not wrapped and _evaluates_nothing(first, rest):
        return
    if name in _OPAQUE or (wrapped and name == "cd"):
        # After a wrapper, a dot at the end is a folder.
        if rest or not wrapped:
            yield f"what {_named(first)} does cannot be told from its words"
    elif name == "export" or (wrapped and first.assigns):
        yield from _assignment_doubts(rest if name == "export" else [first])
    elif name == "set" and not all(_SAFE_OPTIONS.fullmatch(value) for value in values):
        yield '"set" changes how the rest of the line is read'
    elif name in ("printf", "test", "[", "wait"):
        options = rest[:1] if name == "printf" else rest
        if any(not word.literal or re.match(r"-(v|[fn]*p)", word.value) for word in options):
            yield f"{_named(first)} may evaluate or set a variable"


def _evaluates_nothing(first: Word, rest: Sequence[Word]) -> bool:
    """Whether it is a plain `read` or test. Other forms do arithmetic, which can run commands."""
    values = [word.value for word in rest]
    if first.value == "read":
        return all(value == "-r" or PLAIN_VARIABLE.fullmatch(value) for value in values)
    if first.value == "[[":
        return not any(re.fullmatch(r"-(v|R|eq|ne|[lg][te])", value) for value in values)
    operands = rest[:-1] if first.value == "[" else rest
    whole = all(word.literal or re.fullmatch(r'"[^"@]*"', word.shown) for word in operands)
    operator = operands[-2].value if len(operands) in (2, 3) else ""
    return first.value in ("[", "test") and whole and bool(re.fullmatch(r"-[defnrswxzL]|!?=", operator))


def _assignment_doubts(words: Sequence[Word]) -> Iterator[str]:
    for word in words:
        if word.assigns is None or _SPECIAL.fullmatch(word.assigns):
            yield f"{_named(word)} may change how the rest of the line runs"


def _named(word: Word) -> str:
    return f'"{clip(word.shown, 60)}"'
