"""Finding a new run's calls in the record."""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Literal

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from outlast.base.text import canonical, digest
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Verdict
from outlast.toolkit.signature import Signature

from .messages import messages_of
from .recording import RecordedCall, Recording
from .report import Divergence

Wanted = Literal["ruling", "decision", "result"]

NOT_ON_RECORD = (
    "This is an evaluation, and the recorded run has no such call, so it was not made. Do not try it again."
)
_HAS: dict[Wanted, Callable[[RecordedCall], bool]] = {
    "ruling": lambda _: True,
    "decision": lambda call: call.asked,
    "result": lambda call: call.ran,
}
# What pydantic writes for any secret.
_MASK = "**********"


class CallKeys:
    """Calls have one key when today's tool reads the same values from their arguments."""

    def __init__(self) -> None:
        self.signatures: dict[str, Signature] = {}
        # The same arguments keep their key, even if a default is the time or a random id.
        self._known: dict[str, str] = {}

    def of(self, tool: str, arguments: JsonValue) -> str:
        written = digest(tool, canonical(arguments))
        if written not in self._known and tool in self.signatures and isinstance(arguments, dict):
            with contextlib.suppress(Exception):
                read = canonical(to_jsonable_python(self.signatures[tool].validate(arguments)))
                self._known[written] = written if _MASK in read else digest(tool, read)
        return self._known.get(written, written)


class Playback:
    """One recorded run, as its new run draws on it.

    Attributes:
        messages: Those that are still to be given.
        not_judged: What the new run went without.
        live: The idempotency keys of the calls that ran live.
    """

    def __init__(self, recording: Recording, keys: CallKeys) -> None:
        self.recording, self.keys = recording, keys
        self.messages = deque(messages_of(recording))
        self.divergences: list[Divergence] = []
        self.not_judged: dict[str, None] = {}
        self.live: set[str] = set()
        self._by_key: dict[tuple[Wanted, str], dict[str, list[RecordedCall]]] = {}
        self._places: dict[tuple[Wanted, str, Hashable], int] = {}
        self._taken: Counter[Hashable] = Counter()

    def same(self, wanted: Wanted, tool: str, arguments: JsonValue) -> list[RecordedCall]:
        """The recorded calls with these arguments that have what is wanted."""
        if (wanted, tool) not in self._by_key:
            index = self._by_key[wanted, tool] = defaultdict(list)
            for call in self.recording.calls:
                if call.tool == tool and _HAS[wanted](call):
                    given = call.ran_with if wanted == "result" else call.arguments
                    index[self.keys.of(tool, given)].append(call)
        return self._by_key[wanted, tool].get(self.keys.of(tool, arguments), [])

    def take(
        self, wanted: Wanted, tool: str, arguments: JsonValue, call: Hashable, *, reuse: bool = False
    ) -> RecordedCall | None:
        """The next of those, or the one that this `call` got before. To `reuse` is to repeat the last."""
        found, key = self.same(wanted, tool, arguments), self.keys.of(tool, arguments)
        if (wanted, key, call) not in self._places:
            self._places[wanted, key, call] = self._taken[wanted, key]
            self._taken[wanted, key] += 1
        place = self._places[wanted, key, call]
        return found[place] if place < len(found) else found[-1] if found and reuse else None

    def verdict(self, check: str) -> Verdict:
        """The recorded verdicts in order, so that the model is sent back where it was."""
        checked = (entry for run in self.recording.tree() for entry in run.of_kind(e.Checked))
        verdicts = [entry.results[check] for entry in checked if check in entry.results]
        self._taken[check] += 1
        return (verdicts[: self._taken[check]] or [Verdict(passed=True, reason="It was not run.")])[-1]

    def instructions(self, tool: str) -> str:
        given = (entry for run in self.recording.tree() for entry in run.of_kind(e.Instructed))
        return next((entry.text for entry in given if entry.tool == tool), "")


class Playbacks(dict[str, Playback]):
    """By the id of the new run. A sub-agent's id is its root's with a suffix."""

    def __init__(self) -> None:
        self.keys_of_calls = CallKeys()

    def of(self, run_id: str) -> Playback:
        return self[run_id.partition(".")[0]]
