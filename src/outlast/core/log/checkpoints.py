"""What a run's checkpoints add up to: which files it changed, and in which turn."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from outlast.base.text import clip
from outlast.core.policy.rule_sets import RuleSet
from outlast.core.policy.rules import Rule, Subject

from . import entries as e
from .trees import Change, Load, compare, legible, vanished

KINDS = ("started", "prepared", "checkpoint", "undo")
NAMED = 20


@dataclass(slots=True)
class Checkpoints:
    """Their part of a run's state.

    Attributes:
        whole: The last that has a tree.
        due: A person may have changed files since the last, so the next step takes one first.
    """

    last: e.Checkpoint | None = None
    whole: e.Checkpoint | None = None
    due: bool = True

    def apply(self, entry: e.Entry) -> None:
        if isinstance(entry, e.Checkpoint):
            self.last, self.whole, self.due = entry, entry if entry.tree else self.whole, False
        elif isinstance(entry, e.Started | e.Prepared | e.Unpaused | e.Decided):
            # A workspace that was never within the limits is measured once in a segment.
            self.due |= self.whole is not None or isinstance(entry, e.Started | e.Prepared)


class Step(NamedTuple):
    """The files went from one tree to another, by the run's work or by an undo."""

    turn: int
    old: str
    new: str
    undo: bool = False

    def comes_after(self, turn: int) -> bool:
        return self.turn > turn or (self.undo and self.turn == turn)


@dataclass(slots=True)
class Net:
    """What some steps come to together.

    Attributes:
        mixed: The files that someone else changed between two of the steps.
        undone: What the last undo did to each file, unless the run has changed it since.
    """

    changes: dict[str, Change] = field(default_factory=dict)
    mixed: set[str] = field(default_factory=set)
    undone: dict[str, Change] = field(default_factory=dict)


class History:
    """Made from a run's entries of `KINDS`. `work` is `steps` less the undos since the run last ended."""

    def __init__(self, entries: Iterable[e.Entry]) -> None:
        self.prepared: e.Prepared | None = None
        self.checkpoints: list[e.Checkpoint] = []
        self.steps: list[Step] = []
        self.tree: str | None = None
        worked = 0
        for entry in entries:
            match entry:
                case e.Prepared():
                    self.prepared = entry
                case e.Checkpoint():
                    if entry.by_run and self.tree and entry.tree not in (None, self.tree):
                        self.steps.append(Step(entry.turn, self.tree, entry.tree))
                    self.checkpoints.append(entry)
                    self.tree = entry.tree or self.tree
                case e.Undone():
                    self.steps.append(Step(entry.turn, entry.before, entry.after, undo=True))
            worked = worked if isinstance(entry, e.Undone) else len(self.steps)
        self.work = self.steps[:worked]

    def up_to(self, turn: int) -> list[e.Checkpoint]:
        """Those that lead to the files as they were after the turn, or for 0 at the start."""
        own = [each for each in self.checkpoints if each.turn < turn or (each.turn == turn and each.by_run)]
        return own or [each for each in self.checkpoints[:1] if each.turn == turn]

    def net(self, load: Load, steps: Sequence[Step]) -> Net:
        """What today's rules deny is left out, even if an earlier checkpoint has it."""
        net, denied = Net(), denies(self.checkpoints[-1].denied if self.checkpoints else ())
        for step in _joined(steps):
            for path, change in compare(load, step.old, step.new):
                if denied(path):
                    continue
                earlier = net.changes.get(path)
                net.changes[path] = Change(earlier.old, change.new) if earlier else change
                net.undone.pop(path, None)
                if step.undo:
                    net.mixed.discard(path)
                    net.undone[path] = change
                elif earlier and earlier.new != change.old:
                    net.mixed.add(path)
        return net

    def changes(self, load: Load, turn: int | None = None) -> dict[str, Change]:
        """What the run changed, or one turn."""
        steps = [each for each in self.work if turn is None or (each.turn == turn and not each.undo)]
        found = self.net(load, steps).changes
        return {path: found[path] for path in sorted(found) if found[path].old != found[path].new}


def lost_in(load: Load, steps: Sequence[Step]) -> set[tuple[str, str]]:
    """What has `vanished` by the run's work."""
    return {each for step in _joined(steps) if not step.undo for each in vanished(load, step.old, step.new)}


def _joined(steps: Iterable[Step]) -> list[Step]:
    """Steps of the run that follow on from each other need only their ends compared."""
    joined: list[Step] = []
    for step in steps:
        if joined and joined[-1].new == step.old and not (step.undo or joined[-1].undo):
            joined[-1] = joined[-1]._replace(new=step.new)
        else:
            joined.append(step)
    return joined


def denies(rules: Sequence[Rule]) -> Callable[[str], bool]:
    """Gives a test of whether these rules deny reading a path."""
    found = RuleSet(rules, widely=True)
    return lambda path: bool(rules and found.find(Subject(act="read", target=legible(path))))


def first_names(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(clip(legible(path), 200) for path in sorted(paths)[:NAMED])


def listed(names: Sequence[str], total: int) -> str:
    """Each name is quoted, so that none can pass for part of the sentence."""
    more = f" and {total - len(names):,} more" if total > len(names) else ""
    return ", ".join(json.dumps(name, ensure_ascii=False) for name in names) + more


def told_of(undo: e.Undone) -> str:
    return f"A person has put files back {undo.how}: {listed(undo.paths, undo.changed)}. Read them again."
