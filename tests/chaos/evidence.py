"""Holding the store's record against the ledger, the model's log and the people's notes."""

import re
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from outlast.store import RunFilter

_THAWING_SECONDS = 10
_MOST_DEATHS = 3
# Several heartbeat timeouts and outages in a row fit into this.
LONGEST_SILENCE = timedelta(seconds=120)


class Evidence:
    """Each check yields what is wrong. Only `gather` does any I/O."""

    def __init__(self, notes, log, ledger):
        self.notes, self.log, self.ledger = notes, log, ledger
        self.infos, self.records, self.verifications = {}, {}, []
        self.now, self.stragglers = datetime.now(UTC), 0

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
        checks = (self._runs, self._progress, self._effects, self._isolation, self._model_calls)
        checks += (self._signals, self._decisions, self._notifications)
        broken = [f"{each.run_id}: {each.problem}" for each in self.verifications if not each.ok]
        return [*(problem for check in checks for problem in check()), *broken]

    def _runs(self):
        for run_id in self.notes.started:
            result, info = self.notes.results.get(run_id), self.infos.get(run_id)
            if result is None or info is None:
                last = [entry.kind for entry in self.records.get(run_id, [])[-4:]]
                yield f"{run_id} is lost or hung. Its last entries: {last}"
            elif words := self.notes.doomed.get(run_id):
                if result.outcome.kind != "failed" or words not in str(result.outcome.error):
                    yield f"{run_id} ended as {result.outcome!r}, and should have failed with {words!r}"
            elif not result.ok:
                yield f"{run_id} ended as {result.outcome!r}"
            elif info.segment != 1 + (run_id in self.notes.resumed):
                yield f"{run_id} has {info.segment} segments"
        for info in self.infos.values():
            if info.root_id and (info.state != "ended" or info.outcome == "failed"):
                yield f"Sub-agent {info.run_id} is {info.outcome or info.state}"
        for task, count in Counter(info.task for info in self.infos.values()).items():
            if count > 1:
                yield f"Task {task} has {count} runs"

    def _progress(self):
        """A run is making progress, waiting for something that its record names, or ended."""
        for run_id, record in self.records.items():
            requests, alarm, below, ended = set(), None, set(), False
            for entry, then in zip(record, [*(each.at for each in record[1:]), self.now], strict=False):
                match entry.kind:
                    case "request":
                        requests.add(entry.request.request_id)
                    case "decision":
                        requests.discard(entry.request_id)
                    case "sleep":
                        alarm = entry.until
                    case "stalled":
                        alarm = entry.retry_at
                    case "wake" | "model_call" | "dispatch":
                        alarm = None
                    case "spawn":
                        below.add(entry.run_id)
                    case "started" | "ended":
                        ended = entry.kind == "ended"
                # A sub-agent answers for its own silence, up to its last entry.
                busy = [last.at for each in below for last in self.records.get(each, [])[-1:]]
                silence = then - max(entry.at, alarm or entry.at, *busy)
                if silence > LONGEST_SILENCE and not requests and not ended:
                    yield f"{run_id} was silent for {silence} after its {entry.kind}, and named no reason"

    def _isolation(self):
        for run_id in sorted(self.notes.sheltered):
            if any(each.request.kind == "recovery" for each in self.entries("request", run_id)):
                yield f"{run_id} went to recovery, though its worker lived"
            for number, count in Counter(each.call for each in self.entries("dispatch", run_id)).items():
                if count > 1:
                    yield f"{run_id} started call {number} {count} times, though its worker lived"
        for run_id in sorted(self.notes.bystanders):
            if any(each.status != "ok" for each in self.entries("result", run_id)):
                yield f"{run_id} was blamed for another run's deadly call"
        for run_id, deaths in self.notes.deaths.items():
            if deaths > _MOST_DEATHS:
                yield f"{run_id} killed {deaths} workers"

    def _effects(self):
        standing = (each for each in self.notes.choices if each.answer != "refused")
        chosen = Counter((each.label, each.choice) for each in standing)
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
                if any(-1 < asked.at - thaw < _THAWING_SECONDS for thaw in self.notes.thaws):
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
        for sent in self.notes.signals:
            steered = sum(entry.text == sent.token for entry in self.entries("steer", sent.run_id))
            stopped = sum(entry.reason == sent.token for entry in self.entries("stop", sent.run_id))
            late = [
                each for each in self.entries("ignored_signal", sent.run_id) if sent.token in each.payload
            ]
            if not bool(sent.taken) <= steered + stopped + len(late) <= 1:
                yield f"{sent} is on record {steered + stopped} times, and as ignored {len(late)} times"
            yield from (f"{sent} was ignored: {each.reason}" for each in late if "already" not in each.reason)
            if sent.run_id in self.notes.results and (replies := self.entries("reply", sent.run_id)):
                heard = self._request_of(replies[-1]).prompt.count(sent.token)
                if heard != steered:
                    yield f"{sent} was taken {steered} times, and the model heard it {heard} times"

    def _decisions(self):
        decided, senders = defaultdict(list), {(c.request_id, c.by, c.choice) for c in self.notes.choices}
        for entry in self.entries("decision"):
            decided[entry.request_id].append(entry)
            by_itself = entry.decision == "withdrawn" or entry.via == "late_result"
            if not by_itself and (entry.request_id, entry.by, entry.decision) not in senders:
                yield f"Nobody sent the decision on {entry.request_id}: {entry.decision}"
        yield from (f"{each} was decided {len(got)} times" for each, got in decided.items() if len(got) > 1)
        for sent in self.notes.choices:
            won = any(entry.by == sent.by for entry in decided[sent.request_id])
            if sent.answer not in ("accepted", "refused", "open"):
                yield f"{sent} got no answer"
            elif not decided[sent.request_id]:
                yield f"{sent} is lost"
            elif sent.answer == ("refused" if won else "accepted"):
                yield f"{sent} got a false answer"

    def _notifications(self):
        for run_id, info in self.infos.items():
            endings, heard = len(self.entries("ended", run_id)), self.notes.notified(run_id, "run.ended")
            if not info.root_id and heard != endings:
                yield f"{run_id} ended {endings} times, and the webhook heard of {heard}"
            stalls = len({each.since for each in self.entries("stalled", run_id)})
            if (heard := self.notes.notified(run_id, "run.stalled")) != stalls:
                yield f"{run_id} stalled {stalls} times, and the webhook heard of {heard}"

    def _request_of(self, reply):
        return self.log[int(reply.text.strip("#"))]
