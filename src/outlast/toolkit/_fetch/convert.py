"""A program that turns a body into text: `convert.py html|text CHARSET MAX_CHARACTERS`.

It reads a line with the URL and then the body, and writes UTF-8. It imports nothing of Outlast, so
that it starts quickly.
"""

import resource
import sys
from contextlib import suppress

from w3lib.encoding import html_to_unicode

_MEMORY = 1024**3


def markdown(html: str, url: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=url,
        compact_tables=True,
        inline_data_media="alt_text_only",
        extract_metadata=False,
        # Its clean-up drops forms and navigation, which on some sites hold the whole page.
        preprocessing=PreprocessingOptions(enabled=False),
    )
    result = convert(html, options)
    notes = dict.fromkeys(f"\n[Note: {warning.message}]" for warning in result.warnings[:5])
    return (result.content or "") + "".join(notes)


def main(kind: str, charset: str, most: int) -> None:
    with suppress(ValueError, OSError):  # a lower limit is set already, or the system has none
        resource.setrlimit(resource.RLIMIT_DATA, (max(_MEMORY, most * 50),) * 2)
    url, body = sys.stdin.buffer.readline().decode().strip(), sys.stdin.buffer.read()
    # Only in HTML may a <meta> tag name the charset.
    charset = charset or ("" if kind == "html" else "utf-8")
    _, text = html_to_unicode(f"text/html; charset={charset}" if charset else None, body)
    if kind == "html":
        text = markdown(text, url)
    if len(text) > most:
        text = f"{text[:most]}\n\n[Cut: the text is longer than {most:,} characters.]"
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
