"""What the policy lets a running program do to each path of the workspace."""

import fnmatch
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from outlast.base.text import scrub
from outlast.core.policy.guarded import SECRET_NAMES, is_secret
from outlast.core.policy.policy import Ruling
from outlast.core.policy.rule_sets import RuleSet
from outlast.core.policy.rules import Rule, Subject
from outlast.git.repository import inside
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import RUN_BY_GIT

from .parsing import parse

# A path that is "unlisted" may be written only if it is ignored.
Write = Literal["allowed", "unlisted", "denied"]
# Stands for any name that no rule singles out.
ANY_NAME = "\1"
_ANY_GIT = Rule(act="write", pattern="**/.git/**")
_CHANGES_GIT = re.compile(
    r"git(?: -[Cc] \S+| --\S+)*+ "
    r"(add|am|checkout|cherry-pick|commit|merge|mv|rebase|reset|restore|revert|rm|stash|switch"
    r"|(branch|tag) (-[adDfmM] )?[^-\s]\S*)( |$)"
)


def needs_approval_for_git(ctx: ToolContext, commands: Iterable[Subject]) -> bool:
    """Whether a remembered rule would let git run unasked, only to fail for want of an approval."""
    remembered = (*ctx.gate.policy.remembered, *ctx.gate.remembered)
    if ctx.gate.unattended or not any(
        _CHANGES_GIT.match(each.target) and any(rule.matches(each) for rule in remembered)
        for each in commands
    ):
        return False
    alone, approved = (
        Access(replace(ctx, approved=each), "git").in_git("", "HEAD") for each in (False, True)
    )
    return approved and not alone


def approval_opens(ctx: ToolContext, command: str) -> str | None:
    """What an approver should know, when approving a command lets it write more than it could alone."""
    asked = set(ctx.gate.restricted) - set(ctx.gate.denied)
    more = ["change files that the policy asks about"] * (
        ctx.gate.lists_writes or any(rule.act == "write" for rule in asked)
    )
    more += ["commit and change branches"] * _runs_git(command)
    return f"If you approve this command, it may also {', and '.join(more)}." if more else None


def _runs_git(command: str) -> bool:
    return "git" in command and any(
        spelling.partition(" ")[0] == "git"
        for program in parse(command).programs
        for spelling in (program.target, *program.aliases)
    )


class Access:
    """Paths start from the workspace. Only a path that is `singled_out` can differ from its neighbours."""

    def __init__(self, ctx: ToolContext, command: str = "") -> None:
        self._ctx, gate = ctx, ctx.gate
        self._lists_writes = gate.lists_writes
        self._allowed = [rule for rule in gate.allowed if rule.act == "write"]
        self._restricted = [rule for rule in (*gate.restricted, *ctx.denied) if rule.act == "write"]
        self.unreadable = [rule for rule in (*gate.denied, *ctx.denied) if rule.act == "read"]
        self._unreadable, self._denied = (
            RuleSet(self.unreadable, widely=True),
            RuleSet(gate.denied, widely=True),
        )
        self.hooks: set[str] = set()
        self._git_gate = gate
        if ctx.approved and _runs_git(command):
            policy = gate.policy.replace(allow=(*gate.policy.allow, _ANY_GIT))
            self._git_gate = replace(gate, policy=policy)
        named = {_last_name(rule) for rule in (*self._allowed, *self._restricted, *self.unreadable)}
        self._names = re.compile("|".join(map(fnmatch.translate, {*named, "credentials"})), re.IGNORECASE)
        self._secrets = re.compile("|".join(map(fnmatch.translate, SECRET_NAMES)), re.IGNORECASE)

    def add_hooks(self, paths: set[str]) -> None:
        self.hooks |= paths
        self._restricted += [Rule.model_construct(act="write", pattern=path) for path in paths]

    def singled_out(self, path: str, name: str, *, library: bool) -> bool:
        return bool(
            self._names.match(name)
            or path in self.hooks
            or (not library and self._secrets.match(name))
            or not name.isascii()
        )

    def hidden(self, path: str, *, folder: bool, library: bool) -> bool:
        subject = Subject(act="read", target=scrub(path))
        if self._unreadable.find(subject):
            return True
        # A rule such as `read:.aws/**` lifts the guard on what is in a folder, and not on its name.
        probe = Subject(act="read", target=f"{subject.target}/*") if folder else subject
        return not library and is_secret(path.rpartition("/")[2]) and self._ctx.judge(probe).effect == "deny"

    def write(self, path: str, *, library: bool = False) -> Write | None:
        """Names in a `library` only look secret, as certifi's cacert.pem does, so only rules deny them.

        Otherwise such a name gives None, and is treated like its neighbours.
        """
        hook = any(inside(path, each) for each in self.hooks)
        subject = Subject(act="write", target=scrub(path), guarded=RUN_BY_GIT if hook else None)
        if library and not hook and is_secret(path):
            return "denied" if self._denied.find(subject) else None
        if (ruling := self._ctx.judge(subject)).effect != "ask":
            return "allowed" if ruling.effect == "allow" else "denied"
        # A rule on the tool has had its say about the call, so only the rules on paths count here.
        ruling = self._ctx.gate.judge_subject(subject)
        return "allowed" if self._passes(ruling) or not (ruling.rule or self._lists_writes) else "unlisted"

    def in_git(self, top: str, path: str) -> bool:
        """Whether it may write a path of the git folder that belongs to the checkout at `top`."""
        subject = Subject(act="write", target=scrub(f"{top}/.git/{path}".lstrip("/")))
        return self._passes(self._git_gate.judge_subject(subject))

    def may_fill(self, folder: str) -> bool:
        """Whether a rule may allow something in the folder."""
        return any(
            rule.reaches(scrub(folder)) for rule in self._allowed if ".git" not in rule.pattern.split("/")
        )

    def spells_out(self, folder: str) -> bool:
        """Whether a rule that allows names this very folder on its way, as `write:.aws/config` does."""
        return any(rule.pattern.startswith(f"{folder}/") for rule in self._allowed)

    def leads_to_restricted(self, path: str) -> bool:
        """Whether a rule restricts something below this very path, which a link here would dodge."""
        depth = path.count("/") + 1
        return any(
            "**" not in rule.pattern.split("/")[:depth] and rule.reaches(scrub(path), widely=True)
            for rule in self._restricted
        )

    def _passes(self, ruling: Ruling) -> bool:
        return ruling.effect == "allow" or (
            ruling.effect == "ask" and self._ctx.approved and not ruling.required
        )


def _last_name(rule: Rule) -> str:
    """A pattern for the names at which the rule can start to match."""
    name = next((part for part in reversed(rule.pattern.split("/")) if part != "**"), os.sep)
    return name if name.isascii() and not re.search(r"[\[\\]", name) and name.count("*") < 4 else "*"
