"""Receipts, and what verifying found."""

from collections.abc import Mapping
from pathlib import Path

from outlast.core.log.receipts import Receipt
from outlast.presentation import count, spend, standing
from outlast.store import Verification

from ..terminal import Line, quoted


def verification_lines(found: Verification, receipt: Receipt | None) -> list[Line]:
    if not found.ok:
        return [[("Verification failed", "bold red"), f": run {found.run_id}"], *quoted(found.problem or "")]
    chain = f"{found.entries:,} {'entry' if found.entries == 1 else 'entries'}"
    if receipt is None:
        return [
            [("Record verified", "bold green"), f": run {found.run_id} has an unbroken chain of {chain}."],
            [(f"  head {found.head}", "dim")],
        ]
    lines: list[Line] = [
        [("Receipt verified", "bold green"), f": it matches run {found.run_id}, whose {chain} are intact."],
        [f"  The run's ending: {_ending(receipt)}."],
    ]
    if found.entries > receipt.seq:
        lines.append([f"  The record goes on past the receipt, which covers entries 1 to {receipt.seq:,}."])
    return lines


def folder_lines(folder: Path, receipt: Receipt, differing: Mapping[str, str]) -> list[Line]:
    if differing:
        head: Line = [("Folder differs", "bold red"), f": {folder} is not as the run left its workspace."]
        return [head, *([f"  {status:<9}", path] for path, status in differing.items())]
    large = receipt.files.too_large if receipt.files else []
    return [
        [
            ("Folder verified", "bold green"),
            f": {folder} has the run's files, ignored and secret ones aside.",
        ],
        *([f"  Only the size of {path} was compared, as it is over the limit."] for path in large),
    ]


def receipt_lines(receipt: Receipt) -> list[Line]:
    """The receipt in brief."""
    rows = [
        ("task", receipt.task),
        ("model", receipt.model or "none"),
        ("spend", spend(receipt.usage.total, receipt.cost_usd, complete=receipt.usage_complete)),
        *([("own", spend(own.usage.total, own.cost_usd))] if (own := receipt.own) else []),
        ("sealed", ", ".join(receipt.contract) or count(0, "file")),
        ("ending", _ending(receipt)),
        *(("decision", f"{each.decision} {each.tool}, by {each.by}") for each in receipt.approvals),
        ("head", receipt.head),
    ]
    return [[(f"  {name:<10}", "dim"), value] for name, value in rows]


def _ending(receipt: Receipt) -> str:
    outcome = "refused" if receipt.stop_cause == "refused" else receipt.outcome.replace("_", " ")
    return f"{outcome}, {standing(receipt.verdict, receipt.seal_breach, done=receipt.outcome == 'done')}"
