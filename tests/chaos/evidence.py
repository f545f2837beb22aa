"""Holding the store's record against the ledger, the model's log and the people's notes."""

import re
from collections import Counter, defaultdict

from outlast.store import RunFilter

_THAWING_SECONDS = 10


class Evidence:
    """Each check yields what is wrong."""

    def __init__(self, people, log, ledger, thaws):
        self.people, self.log, self.ledger, self.thaws = people, log, ledger, thaws
        self.infos, self.records, self.verifications = {}, {}, []
        self.stragglers = 0

    async def gather(self, store):
        for root in await store.runs(limit=None):
            for info in (root, *await store.runs(RunFilter(root=root.run_id), limit=None)):
                self.infos[info.run_id] = info
                self.records[info.run_id] = await store.entries(info.run_id)
                self.verifications.append(await store.verify(info.run_id))

    def entries(self, kind, run_id=None):
        records = self.records.values() if run_id is None else [self.records.get(run_id, [])]
        return [entry for record in records for entry in record if entry.kind == kind]

    def problems(self):
        checks = (self._runs, self._effects, self._model_calls, self._signals, self._decisions)
        broken = [f"{each.run_id}: {each.problem}" for each in self.verifications if not each.ok]
        return [*(problem for check in checks for problem in check()), *broken]

    def _runs(self):
        for run_id in self.people.started:
            result, info = self.people.results.get(run_id), self.infos.get(run_id)
            if result is None or info is None:
                last = [entry.kind for entry in self.records.get(run_id, [])[-4:]]
                yield f"{run_id} is lost or hung. Its last entries: {last}"
            elif not result.ok:
                yield f"{run_id} ended as {result.outcome!r}"
            elif info.segment != 1 + (run_id in self.people.resumed):
                yield f"{run_id} has {info.segment} segments"
        for info in self.infos.values():
            if info.root_id and (info.state != "ended" or info.outcome == "failed"):
                yield f"Sub-agent {info.run_id} is {info.outcome or info.state}"

    def _effects(self):
        chosen = Counter((each.label, each.choice) for each in self.people.choices.values())
        for label, keys in self.ledger.items():
            if len(keys) > 1 + chosen[label, "retry"]:
                yield f"{label} was paid {len(keys)} times, after {chosen[label, 'retry']} retries"
            if len(set(keys)) > 1:
                yield f"{label} was paid under several idempotency keys"
            if label.endswith("refund") and not chosen[label, "approve"]:
                yield f"{label} was paid without approval"
        told = {label for asked in self.log for label in re.findall(r"Moved ([\w.-]+)", asked.prompt)}
        yield from (
            f"The model was told of {label}, which was never paid" for label in told - set(self.ledger)
        )

    def _model_calls(self):
        by_turn = defaultdict(list)
        for asked in self.log:
            by_turn[asked.task, asked.turn].append(asked)
        requests, answered = Counter(asked.task for asked in self.log), set()
        for run_id, info in self.infos.items():
            if requests.pop(info.task, 0) > len(self.entries("model_call", run_id)):
                yield f"{run_id} made model calls that are not on record"
        yield from (f"Model calls for {task} belong to no run" for task in requests)
        for reply in self.entries("reply"):
            turn = self._request_of(reply)[:2]
            if turn in answered:
                yield f"Turn {turn} has two replies on record"
            answered.add(turn)
            for asked in by_turn[turn]:
                if asked.at <= reply.at.timestamp():
                    continue
                # A worker that froze between its claim and its request sends that request when it thaws.
                if any(-1 < asked.at - thaw < _THAWING_SECONDS for thaw in self.thaws):
                    self.stragglers += 1
                else:
                    yield f"Turn {turn} was asked for again after its reply was on record"
        for run_id, record in self.records.items():
            replied = set()
            for entry in record:
                if entry.kind == "started":
                    replied.clear()
                elif entry.kind == "reply":
                    replied.add(entry.step)
                elif entry.kind == "model_call" and entry.step in replied:
                    yield f"{run_id} claimed step {entry.step} again after its reply"

    def _signals(self):
        for sent in self.people.signals:
            steered = sum(entry.text == sent.token for entry in self.entries("steer", sent.run_id))
            stopped = sum(entry.reason == sent.token for entry in self.entries("stop", sent.run_id))
            late = [
                each for each in self.entries("ignored_signal", sent.run_id) if sent.token in each.payload
            ]
            if not bool(sent.taken) <= steered + stopped + len(late) <= 1:
                yield f"{sent} is on record {steered + stopped} times, and as ignored {len(late)} times"
            yield from (f"{sent} was ignored: {each.reason}" for each in late if "already" not in each.reason)
            if sent.run_id in self.people.results and (replies := self.entries("reply", sent.run_id)):
                heard = self._request_of(replies[-1]).prompt.count(sent.token)
                if heard != steered:
                    yield f"{sent} was taken {steered} times, and the model heard it {heard} times"

    def _decisions(self):
        decided = defaultdict(list)
        for entry in self.entries("decision"):
            decided[entry.request_id].append(entry.decision)
        for request_id, sent in self.people.choices.items():
            if decided[request_id] != [sent.choice] and (
                sent.accepted or decided[request_id] != ["withdrawn"]
            ):
                yield f"{sent} is on record as {decided[request_id]}"
        for request_id in decided.keys() - self.people.choices.keys():
            if decided[request_id] != ["withdrawn"]:
                yield f"Nobody sent the decision on {request_id}: {decided[request_id]}"

    def _request_of(self, reply):
        return self.log[int(reply.text.strip("#"))]
