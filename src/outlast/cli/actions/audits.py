"""The work of `outlast receipt`, `verify` and `health`. They read the store alone."""

import errno
import os
import secrets
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from outlast.base.durations import read_duration
from outlast.base.errors import InvalidInput, RunNotFound
from outlast.base.text import clip
from outlast.checkpoints.reviewing import folder_differences
from outlast.cli.exits import Exit
from outlast.cli.render.audits import folder_lines, verification_lines
from outlast.cli.render.health import health_lines
from outlast.cli.terminal import err, json_text, out
from outlast.core.log.checkpoints import first_names, listed
from outlast.core.log.receipts import Receipt
from outlast.store import HealthQuery, Store, read_receipt

MAX_RECEIPT = 64 * 1024 * 1024


async def print_receipt(run_id: str) -> Exit:
    store = Store()
    # A receipt for a broken record would vouch for it.
    if not (found := await store.verify(run_id)).ok:
        err.lines(verification_lines(found, None))
        return Exit.VERIFY_FAILED
    out.json(await receipt_for(store, run_id))
    return Exit.OK


async def receipt_for(store: Store, run_id: str) -> Receipt:
    if (receipt := await store.receipt(run_id)) is None:
        raise InvalidInput(f'Run "{run_id}" has not ended, so it has no receipt. `outlast watch` follows it.')
    return receipt


async def verify(target: str, folder: Path | None, *, json: bool) -> Exit:
    store = Store()
    receipt = await _receipt_named(store, target)
    try:
        found = await store.verify(receipt or target)
    except RunNotFound:
        raise InvalidInput(
            f'There is no file or run "{clip(target, 200)}". '
            "Give a receipt's path, or an id from `outlast runs`."
        ) from None
    lines = verification_lines(found, receipt)
    if folder and found.ok:
        receipt = receipt or await receipt_for(store, target)
        differing = await folder_differences(store, receipt, folder)
        lines += folder_lines(folder, receipt, differing)
        if differing:
            problem = (
                f"The folder differs from the receipt in {listed(first_names(differing), len(differing))}."
            )
            found = found.replace(ok=False, problem=problem)
    out.report(found, *lines, json=json)
    return Exit.OK if found.ok else Exit.VERIFY_FAILED


async def _receipt_named(store: Store, target: str) -> Receipt | None:
    if not os.path.isfile(target):  # noqa: PTH113
        return None
    try:
        await store.info(target)
    except RunNotFound:
        return load_receipt(Path(target))
    with suppress(InvalidInput):
        if (receipt := load_receipt(Path(target))).run_id == target:
            return receipt
    raise InvalidInput(
        f'"{target}" is both a run and a file that is not its receipt. '
        f"Write ./{target} for the file, or verify the run from another folder."
    )


def load_receipt(file: Path) -> Receipt:
    if file.stat().st_size > MAX_RECEIPT:
        raise InvalidInput(f"{file} is larger than {MAX_RECEIPT >> 20} MiB. Check the path.")
    try:
        return read_receipt(file.read_bytes())
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error}") from None


def require_writable(file: Path) -> None:
    if file.is_symlink() or (file.exists() and not file.is_file()):
        raise InvalidInput(f"The receipt cannot go to {file}, which is not a plain file. Give a file's path.")
    if not (file.parent.is_dir() and os.access(file.parent, os.W_OK)):
        raise InvalidInput(f"The receipt cannot go to {file}. Give a path in a folder that you can write to.")


def save_receipt(receipt: Receipt, file: Path) -> None:
    """`file` was resolved before the run. No link is followed, since the agent may have made it."""
    if file.parent.resolve() != file.parent:
        raise OSError(errno.ELOOP, "Its folder has become a link")
    fresh = file.with_name(f".receipt-{secrets.token_hex(8)}")
    try:
        fresh.write_text(json_text(receipt), encoding="utf-8")
        fresh.replace(file)
    finally:
        fresh.unlink(missing_ok=True)


async def report_health(wanted: HealthQuery, since: str | None, *, json: bool) -> None:
    if since is not None:
        wanted = replace(wanted, since=read_since(since, datetime.now(UTC)))
    groups = await Store().health(wanted)
    narrowed = wanted.since or wanted.agent or wanted.model or wanted.labels
    nothing = ["No ended runs match." if narrowed else "No run has ended yet."]
    out.report(groups, *(health_lines(groups, wanted) if groups else [nothing]), json=json)


def read_since(text: str, now: datetime) -> datetime:
    """A duration needs its unit, since 2027 is more likely a year than seconds."""
    with suppress(ValueError, OverflowError):
        if text[-1:].isalpha() and isinstance(ago := read_duration(text), timedelta) and ago > timedelta(0):
            return now - ago
        at = datetime.fromisoformat(text)
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    raise InvalidInput(
        f'--since cannot be "{clip(text, 80)}". Give a duration such as 12h or 7d, or a date as YYYY-MM-DD.'
    )
