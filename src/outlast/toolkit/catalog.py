"""Which tools a model is shown, and the search with which it finds the others when there are many."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from outlast.core.context.messages import ToolSpec
from outlast.core.log.transcript import BYTES_A_TOKEN
from outlast.core.policy.policy import Gate
from outlast.core.policy.rules import Subject

from .tool import Tool, tool

SEARCH_TOOL = "find_tools"

# Tools are too many when there are more than this, and they take more than the bytes or the share.
_FEW = 20
_MOST_BYTES = 16_000
_SHARE_OF_WINDOW = 0.1

_MATCHES = 5
_NAME_WEIGHT = 3
_HINT_BYTES = 2000
_BUILT_IN = re.compile(
    r"outlast\.toolkit\.(_fetch|_files|_project|_shell|delegating|people|planning|reading|waiting|withdrawing)\b"
)
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_PLURAL = re.compile(r"(?<=\w\w[^su])s$")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ion|ied|ie|ed|e|y)$")


@dataclass(frozen=True, slots=True)
class Found:
    """What a search loads."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        if not self.names:
            return "No tool matches. Try other words."
        return f"You can now call: {', '.join(self.names)}."


@tool(name=SEARCH_TOOL, read_only=True, private=False)
def _search(query: Annotated[str, Field(max_length=2000)]) -> None:
    """Stands for the search of a catalog.

    Args:
        query: A few words for what you need to do, or the exact names of tools.
    """


class Catalog:
    """A run's tools, less those that a rule denies whatever their arguments are.

    Args:
        own: The names of the tools that come from no toolset.
        keep_loaded: Patterns for the names of tools that need no search.
    """

    def __init__(
        self,
        toolbox: Mapping[str, Tool[..., Any]],
        gate: Gate,
        *,
        own: Iterable[str] = (),
        keep_loaded: Sequence[str] = (),
        window: int | None = None,
    ) -> None:
        rules = [rule for rule in gate.denied if rule.act == "tool"]

        def denied(name: str) -> bool:
            return any(rule.matches(Subject(act="tool", target=name), widely=True) for rule in rules)

        self.offered = {name: each.spec for name, each in toolbox.items() if not denied(name)}
        self.search_name = SEARCH_TOOL
        while self.search_name in toolbox:
            self.search_name += "_"
        room = min(_MOST_BYTES, (window or math.inf) * _SHARE_OF_WINDOW * BYTES_A_TOKEN)

        def many(names: list[str]) -> bool:
            return len(names) > _FEW and sum(self.offered[name].size for name in names) > room

        loose = [name for name in self.offered if not any(fnmatchcase(name, each) for each in keep_loaded)]
        own = set(own)
        written = [name for name in loose if name in own and not _is_built_in(toolbox[name])]
        listed = [name for name in loose if name not in own]
        # A few tools of the agent's own stay beside a large toolset.
        hidden = written + listed if many(written) else listed if many(written + listed) else []
        searches = len(hidden) > _MATCHES and not denied(self.search_name)
        self.on_demand = {name: self.offered[name] for name in hidden if searches}

    def specs(self, loaded: Iterable[str]) -> list[ToolSpec]:
        """What the model is shown. The `loaded` tools come last and in order, so the list only grows."""
        shown = [spec for name, spec in self.offered.items() if name not in self.on_demand]
        if self.on_demand:
            about = (
                f"Find and load tools. There are {len(self.on_demand)} more than you can see, so search "
                f"before you say that you cannot do something. {_hint(list(self.on_demand))}"
            )
            shown.append(
                ToolSpec(name=self.search_name, description=about, parameters=_search.spec.parameters)
            )
        return shown + [self.on_demand[name] for name in loaded if name in self.on_demand]

    def search_tool(self, name: str) -> Tool[..., Any] | None:
        """The search, if there is one and this is its name."""
        if name != self.search_name or not self.on_demand:
            return None
        return _search.replace(name=name, function=partial(search, list(self.on_demand.values())))


def search(specs: Sequence[ToolSpec], query: str) -> Found:
    """The tools that the query names, or else its best matches by BM25."""
    names, asked = {spec.name for spec in specs}, re.findall(r"[\w-]+", query)
    if asked and names.issuperset(asked):
        return Found(tuple(dict.fromkeys(asked)))
    texts = [Counter(_words(spec.name) * _NAME_WEIGHT + _words(_about(spec))) for spec in specs]
    lengths = [text.total() for text in texts]
    usual, scores = sum(lengths) / len(lengths) or 1, dict[str, float]()
    for word in dict.fromkeys(_words(query)):
        holders = [at for at, text in enumerate(texts) if word in text]
        rarity = math.log(1 + (len(texts) - len(holders) + 0.5) / (len(holders) + 0.5))
        for at in holders:
            count, name = texts[at][word], specs[at].name
            scores[name] = scores.get(name, 0) + rarity * count / (count + 0.3 + 0.9 * lengths[at] / usual)
    ranked = sorted(scores, key=lambda name: (name not in asked, -scores[name]))
    return Found(tuple(ranked[:_MATCHES]))


def _about(spec: ToolSpec) -> str:
    parameters = spec.parameters.get("properties")
    return " ".join([spec.description, *(parameters if isinstance(parameters, dict) else ())])


def _split(text: str) -> list[str]:
    return _WORD.findall(_HUMP.sub(" ", text).lower())


def _words(text: str) -> list[str]:
    """Without common English endings, so that "creating invoices" finds `create_invoice`."""
    return [_ENDING.sub("", _PLURAL.sub("", word)) for word in _split(text)]


def _hint(names: list[str]) -> str:
    """What there is to find: the names, or if they are too long, the words that are most common in them."""
    if len(listed := ", ".join(names)) <= _HINT_BYTES:
        return f"They are: {listed}."
    counts = Counter(word for name in names for word in _split(name) if not word.isdigit())
    words = ", ".join(word for word, _ in counts.most_common())
    return f"Their names have words such as: {f'{words},'[:_HINT_BYTES].rpartition(',')[0]}."


def _is_built_in(each: Tool[..., Any]) -> bool:
    return bool(_BUILT_IN.match(getattr(each.function, "__module__", None) or ""))
