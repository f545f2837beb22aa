"""The wording of entries.

A new kind of entry needs one case in `describe_entry`. One that a person causes needs none if its class is
named in the past tense, as `Paused` is.
"""

import json
import re
from datetime import datetime

from outlast.base.media import Media
from outlast.core.context.todo import show_todo
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import listed

from .endings import describe_ending, outcome_of, standing_of
from .wording import Display, Tone, as_lines, as_list, count, display, duration, signature, spend

_DECISIONS: dict[str, tuple[str, Tone]] = {
    "approve": ("approved", "good"),
    "deny": ("denied", "bad"),
    "answer": ("answered", "good"),
    "revise": ("sent back", "warn"),
    "retry": ("retried", "info"),
    "completed": ("completed", "good"),
    "abort": ("aborted", "bad"),
    "expired": ("expired", "warn"),
    "edited": ("edited", "warn"),
    "withdrawn": ("withdrawn", "plain"),
}
_PURPOSES = {
    "forced_answer": "for a last answer with no tools",
    "summary": "to summarise the earlier turns",
    "review": "to review the work",
    "step_judge": "to judge a step",
}
_SPEAKERS = {"summary": "summary", "review": "review", "step_judge": "judge"}
_JUDGEMENTS = {True: "the judge says revise", False: "the judge accepts", None: "the judge gave no verdict"}


def describe_entry(entry: e.Entry) -> Display:
    match entry:
        case e.Started():
            word, more = ("started", "") if entry.segment == 1 else ("resumed", f", segment {entry.segment}")
            earlier = bool(entry.history) and f"after {count(len(entry.history), 'imported message')}"
            agent = " on ".join(filter(None, (entry.handed_to or entry.agent, entry.model)))
            headline = as_list(agent + more, earlier, signature(entry))
            return display(
                word, "plain", headline, entry.task, code=_files(*entry.images, *entry.attachments)
            )
        case e.Prepared(contract=files) if entry.seals:
            hashes = as_lines(*(f"{path}  {digest[:12]}" for path, digest in files.items()))
            return display("sealed", "info", f"{count(len(files), 'file')} in {entry.workspace}", code=hashes)
        case e.Prepared():
            return display("workspace", "plain", entry.workspace or "none", minor=True)
        case e.Instructed(text=text):
            headline = text.partition("\n")[0].removeprefix("# ") or f"{entry.tool} adds no instructions"
            return display("prompt", "plain", headline, text.partition("\n")[2].strip(), minor=not text)
        case e.Checkpoint(problem=str(problem)):
            return display("checkpoint", "warn", "not taken", problem)
        case e.Checkpoint():
            return _describe_checkpoint(entry)
        case e.Undone():
            headline = f"{count(entry.changed, 'file')} put back {entry.how} {signature(entry)}"
            return display("undone", "warn", headline, listed(entry.paths, entry.changed))
        case e.ModelCalled():
            most = entry.draw.reserved if entry.draw else None
            draw = (
                most is not None and f"draws up to {spend(most.tokens, most.usd if entry.priced else None)}"
            )
            headline = as_list(entry.model, _PURPOSES.get(entry.purpose), _attempt(entry.attempt), draw)
            return display("model", "plain", headline, minor=True)
        case e.Replied():
            used = spend(entry.usage.total, entry.cost_usd) if entry.usage else "usage unknown"
            word, text = _SPEAKERS.get(entry.purpose, "reply"), as_lines(entry.text, entry.refusal)
            calls = as_lines(*(f"{call.name} {call.arguments}" for call in entry.calls))
            return display(word, "info", as_list(used, fault_of(entry)), text, code=calls)
        case e.ModelFailed(error=error, retry_at=datetime() as retry_at):
            wait = duration((retry_at - entry.at).total_seconds())
            return display("retry", "warn", f"in {wait}, after {error.kind}: {error.message}")
        case e.ModelFailed(error=error):
            who = entry.purpose in _SPEAKERS and f"the {_SPEAKERS[entry.purpose]} call"
            return display("no reply", "bad", as_list(who, f"{error.kind}: {error.message}"), entry.text)
        case e.CallJudged(ruling=ruling):
            word = {"allow": "allowed", "ask": "asks", "deny": "refused"}[ruling.effect]
            minor = ruling.effect != "deny"
            return display(word, "plain" if minor else "bad", f"{entry.tool}: {ruling.reason}", minor=minor)
        case e.Dispatched():
            return display("running", "plain", as_list(entry.tool, _attempt(entry.attempt)), minor=True)
        case e.Returned(status=status):
            tool = entry.tool if status == "ok" else f"{entry.tool} ({status})"
            media = bool(entry.media) and count(len(entry.media), "attachment")
            headline = as_list(tool, entry.untrusted and "untrusted", media)
            return display("result", "good" if status == "ok" else "bad", headline, code=entry.text)
        case e.LateResult(tool=tool):
            return display("late", "warn", f"{tool} finished after all ({entry.status})", code=entry.text)
        case e.Requested(request=request):
            headline = f"{request.kind} of {request.tool}, {request.request_id}"
            return display("request", "warn", headline, as_lines(request.reason, request.text))
        case e.Approved():
            return display(
                "approved", "info", f"{entry.request_id} {signature(entry)}", "It needs more approvals."
            )
        case e.Decided(arguments=arguments):
            edit = arguments is not None and f"edited to {json.dumps(arguments, ensure_ascii=False)}"
            code = as_lines(edit, *(f"remember {rule}" for rule in entry.remember))
            headline = f"{entry.request_id} {signature(entry)}"
            return display(*_DECISIONS[entry.decision], headline, entry.text or "", code=code)
        case e.Stopping():
            return display("stopping", "warn", f"{entry.cause} {signature(entry)}")
        case e.Steered() if entry.message_id:
            effect = (
                "blocked by a hook" if entry.blocked is not None else entry.answers and "answers the question"
            )
            headline = as_list(signature(entry), effect)
            return display("message", "info", headline, entry.text, code=_files(*entry.attachments))
        case e.Heard(defers=True):
            return display("deferred", "info", "the model goes on while its calls stay open")
        case e.Noticed(guard="open_calls"):
            return display("notice", "plain", "open calls", entry.text, minor=True)
        case e.Heard():
            return display("heard", "plain", "the model reads what has come since its last turn", minor=True)
        case e.Answered():
            return display("answered", "info", "the run goes on with its open calls")
        case e.HandedOff():
            return display("handed off", "info", f"to {entry.agent}")
        case e.Ignored():
            return display("ignored", "warn", f"{entry.signal} signal: {entry.reason}", code=entry.payload)
        case e.Noticed():
            # Only a "notice" is something that the model was told.
            word = (
                "blocked"
                if entry.cause == "refused"
                else "stuck"
                if entry.cause
                else "noted"
                if entry.quiet
                else "notice"
            )
            return display(word, "bad" if entry.cause else "warn", entry.guard.replace("_", " "), entry.text)
        case e.Checked():
            return _describe_check(entry)
        case e.Breached():
            return display("breach", "bad", text=entry.description)
        case e.TodoUpdated(steps=steps):
            headline = f"{sum(step.status == 'done' for step in steps)} of {count(len(steps), 'step')} done"
            return display("todo", "info", headline, code=show_todo(steps))
        case e.Escalated():
            headline = _JUDGEMENTS[entry.revise] if entry.attempted else "not judged, for lack of budget"
            return display("doubt", "warn", headline, f'Step "{entry.step}": {entry.why}')
        case e.ConditionsMeasured(conditions=now):
            load = "unknown" if now.load is None else f"{now.load:.2f}"
            free = "unknown" if now.free_memory_bytes is None else f"{now.free_memory_bytes / 2**30:.1f} GiB"
            headline = f"load {load}, free memory {free}, {count(now.waiting_requests, 'request')} waiting"
            return display("machine", "plain", headline, minor=True)
        case e.Sleeping(until=until):
            # The zone is named because a browser may be in another.
            wait = f"{duration((until - entry.at).total_seconds())}, until {until.astimezone():%F %R %Z}"
            return display("sleeping", "warn", f"{entry.tool} for {wait}", entry.reason)
        case e.Stalled(error=error):
            wait = duration((entry.retry_at - entry.at).total_seconds())
            return display("stalled", "bad", f"next try in {wait}", f"{error.kind}: {error.message}")
        case e.Spawned(run_id=run_id):
            return display("spawned", "info", f"{entry.agent} as {run_id}", entry.task, run_id=run_id)
        case e.Joined():
            part = entry.added or entry.total
            used = spend(part.usage.total, part.cost_usd, complete=entry.usage_complete)
            since = " since it last stopped" if part != entry.total else "" if entry.added else " in all"
            return display("joined", "info", f"{entry.run_id}, {used}{since}", run_id=entry.run_id)
        case e.Compacted(cut=cut):
            sizes = f"{entry.tokens_before:,} to {count(entry.tokens_after, 'token')}"
            thinned = bool(cut.thin) and f"{count(len(cut.thin), 'result')} shortened"
            turns = f"earlier turns {'summarised' if entry.summarised else 'cut with no summary call'}"
            return display(
                "compacted", "info", as_list(sizes, thinned, bool(cut.before) and turns), entry.summary
            )
        case e.Tainted():
            read = " and ".join(name for name, flag in entry.taint if flag)
            return display("tainted", "warn", f"the tree has read {read} data")
        case e.Forked(source=source):
            return display("forked", "plain", f"from {source}, after turn {entry.turn}", run_id=source)
        case e.Ended(result=result):
            how = "refused" if result.stats.stop_cause == "refused" else outcome_of(result)
            headline = f"{how} after {count(entry.summary.turns, 'turn')}, {standing_of(result)}"
            return display("ended", describe_ending(result).tone, headline)
        case e.Unknown():
            stored = entry.model_dump_json(include={"stored"})
            return display("unknown", "plain", "a later release wrote it", code=stored, minor=True)
    word = re.sub(r"\B([A-Z])", r" \1", type(entry).__name__).lower()
    return display(word, "info", signature(entry), getattr(entry, "text", None) or "")


def _describe_checkpoint(entry: e.Checkpoint) -> Display:
    large = bool(entry.too_large) and f"Too large to keep: {listed(entry.too_large, entry.too_large_count)}"
    if not entry.changed:
        return display("checkpoint", "plain", count(entry.files, "file"), large or "", minor=not large)
    headline = f"{count(entry.changed, 'file')} changed{'' if entry.by_run else ' while the run stood still'}"
    return display("checkpoint", "info", headline, as_lines(listed(entry.paths, entry.changed), large))


def _describe_check(entry: e.Checked) -> Display:
    # Failures come first, since a brief line shows only the start.
    results = sorted(entry.results.items(), key=lambda result: result[1].passed)
    lines = [f"{name}: {'passed' if v.passed else 'failed'}. {v.reason}".rstrip() for name, v in results]
    if entry.verdict is None:
        headline = "the answer fits its type"
    elif entry.breach:
        headline = "failed: a seal was breached"
    elif entry.verdict.passed:
        headline = f"{count(len(results), 'check')} passed"
    else:
        failed = sum(not verdict.passed for _, verdict in results)
        headline = f"{failed} of {len(results)} failed{', sent back to the model' * entry.sent_back}"
    tone: Tone = "bad" if entry.verdict and not entry.verdict.passed else "good"
    return display("check", tone, headline, code=as_lines(*lines))


def fault_of(reply: e.Replied) -> str | None:
    """Why the reply cannot be used, if it cannot."""
    return (
        None if reply.whole else "a tool call written as text" if reply.call_in_text else "cut off or empty"
    )


def _files(*files: Media) -> str:
    return as_lines(*(as_list(each.name, each.media_type, count(len(each.data), "byte")) for each in files))


def _attempt(number: int) -> str:
    return f"attempt {number}" if number > 1 else ""
