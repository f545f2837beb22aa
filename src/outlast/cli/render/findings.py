"""What checks and guards found, as words."""

from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Conditions

from .figures import count


def check_headline(entry: e.Checked) -> str:
    if entry.verdict is None:
        return "the answer fits its type"
    if entry.breach:
        return "failed: a seal was breached"
    if entry.verdict.passed:
        return f"{count(len(entry.results), 'check')} passed"
    failed = sum(not each.passed for each in entry.results.values())
    return f"{failed} of {len(entry.results)} failed{', sent back to the model' * entry.sent_back}"


def check_body(entry: e.Checked) -> str:
    """Failures come first, since a brief line shows only the start."""
    return "\n".join(
        f"{name}: {'passed' if each.passed else 'failed'}. {each.reason}".rstrip()
        for name, each in sorted(entry.results.items(), key=lambda result: result[1].passed)
    )


def escalation_headline(entry: e.Escalated) -> str:
    if not entry.attempted:
        return "not judged, for lack of budget"
    return {True: "the judge says revise", False: "the judge accepts", None: "the judge gave no verdict"}[
        entry.revise
    ]


def conditions(now: Conditions) -> str:
    load = "unknown" if now.load is None else f"{now.load:.2f}"
    memory = "unknown" if now.free_memory_bytes is None else f"{now.free_memory_bytes / 2**30:.1f} GiB"
    return f"load {load}, free memory {memory}, {count(now.waiting_requests, 'request')} waiting"
