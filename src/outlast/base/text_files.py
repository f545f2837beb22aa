"""Reading the small text files that people write."""

from pathlib import Path

from .errors import InvalidInput

MAX_FILE = 1024 * 1024


def read_text(file: Path) -> str:
    """The text, with every line end as a newline."""
    if not file.is_file():
        raise InvalidInput(f"{file} is not a file. Check the path.")
    if file.stat().st_size > MAX_FILE:
        raise InvalidInput(f"{file} is larger than {MAX_FILE:,} bytes. Check the path, or shorten it.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
