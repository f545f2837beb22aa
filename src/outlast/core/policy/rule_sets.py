"""Matching a subject against many rules at once."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from .rules import Act, Rule, Subject

_GRAM = 4
# With no more rules than this, it is quicker to try each.
_FEW = 4
# Besides capitals, these match an ASCII letter when case is ignored.
_LOOKALIKES = str.maketrans("\u0130\u0131\u017f", "iis")


class RuleSet:
    """Finds the first of many rules that matches, in a time that hardly grows with their number."""

    def __init__(self, rules: Iterable[Rule], *, widely: bool = False) -> None:
        self._widely = widely
        self._by_act: dict[Act, list[Rule]] = {}
        self._places: dict[int, int] = {}
        self._indexes: dict[Act, _Index] = {}
        for place, rule in enumerate(rules):
            self._by_act.setdefault(rule.act, []).append(rule)
            self._places.setdefault(id(rule), place)

    def find(self, subject: Subject, through: Subject | None = None) -> Rule | None:
        """`through` is the tool that touches the subject, and a rule on it counts too."""
        if not self._by_act:
            return None
        rules = self._by_act.get(subject.act, [])
        if len(rules) > _FEW and subject.act in ("read", "write") and not subject.unseen:
            if subject.act not in self._indexes:
                self._indexes[subject.act] = _index(tuple(rule.pattern for rule in rules), self._widely)
            places = self._indexes[subject.act].candidates((subject.target, *subject.aliases))
            rules = [rules[place] for place in places]
        found = [rule for rule in rules if rule.matches(subject, widely=self._widely)][:1]
        if through:
            found += [rule for rule in self._by_act.get("tool", ()) if rule.matches(through)]
        return min(found, key=lambda rule: self._places[id(rule)]) if found else None


class _Index:
    """A path can match a pattern only if it holds the text that the pattern spells out.

    Each pattern is filed under the rarest few letters of that text, so a path is tried against few of them.
    """

    def __init__(self, patterns: Sequence[str], widely: bool) -> None:
        self._widely = widely
        self._pieces = [_literal_pieces(self._folded(pattern)) for pattern in patterns]
        grams = [
            {gram for piece in each for gram in _grams(piece, _GRAM) or [piece]} for each in self._pieces
        ]
        uses = Counter(gram for each in grams for gram in each)
        self._filed: dict[str, list[int]] = {}
        for place, each in enumerate(grams):
            rarest = min(each, key=lambda gram: (uses[gram], -len(gram), gram), default="")
            self._filed.setdefault(rarest, []).append(place)
        self._sizes = set(map(len, self._filed))

    def candidates(self, paths: Iterable[str]) -> list[int]:
        """The places, in order, of the patterns that may match one of the paths."""
        text = self._folded(f"/{'/'.join(paths)}/")
        while "//" in text:
            text = text.replace("//", "/")
        held = (gram for size in self._sizes for gram in self._filed.keys() & _grams(text, size))
        places = [place for gram in held for place in self._filed[gram]]
        return sorted(place for place in places if all(map(text.__contains__, self._pieces[place])))

    def _folded(self, text: str) -> str:
        if not self._widely:
            return text
        return (text if text.isascii() else unicodedata.normalize("NFC", text).translate(_LOOKALIKES)).lower()


_index = lru_cache(maxsize=64)(_Index)


def _literal_pieces(pattern: str) -> list[str]:
    """Texts that are in every path which the pattern matches, once the path has a slash at each end."""
    plain = re.sub(r"(\[.*)?\\.*|\[.*\]|\[", "*", pattern, flags=re.DOTALL)
    return [piece for piece in re.split(r"[*?]|[^\x00-\x7f]", f"/{plain}/") if piece.strip("/")]


def _grams(text: str, size: int) -> list[str]:
    return [text[at : at + size] for at in range(len(text) - size + 1)]
