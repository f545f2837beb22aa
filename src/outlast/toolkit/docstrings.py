"""What a docstring says about a function and its parameters."""

import re
from typing import Literal

_STYLES: dict[Literal["sphinx", "numpy", "google"], str] = {
    "sphinx": r"^:(param|parameter|arg|argument|key|keyword|returns?|raises?)\b",
    "numpy": r"^\w[\w ]*\n-{3,}$",
    "google": r"^(args|arguments|params|parameters|keyword args|keyword arguments):$",
}


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and a note for each parameter, from the Google, NumPy or Sphinx style."""
    style = next(
        (name for name, mark in _STYLES.items() if re.search(mark, text, re.IGNORECASE | re.MULTILINE)), None
    )
    if style is None:
        return text, {}
    import griffe

    # Griffe sees a Google section only after a blank line, which people often leave out.
    text = re.sub(rf"(?<=.\n)(?={_STYLES['google']})", "\n", text, flags=re.IGNORECASE | re.MULTILINE)
    paragraphs: list[str] = []
    notes: dict[str, str] = {}
    # The leading line break keeps the indentation under a section that opens the docstring.
    for section in griffe.Docstring(f"\n{text}").parse(style, warnings=False):
        match section.kind.value:
            case "text":
                paragraphs.append(section.value)
            case "parameters" | "other parameters":
                notes |= {item.name: " ".join(item.description.split()) for item in section.value}
            case "returns":
                paragraphs.append("Returns: " + " ".join(item.description for item in section.value))
            case "admonition":
                paragraphs.append(f"{section.title}: {section.value.description}")
    return "\n\n".join(paragraphs).strip(), {name: note for name, note in notes.items() if note}
