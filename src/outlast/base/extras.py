"""The features whose libraries a plain install leaves out."""

from importlib.util import find_spec

from .errors import InvalidInput

# Each extra of pyproject.toml, and the modules that it brings. A package comes before its modules.
EXTRAS = {
    "console": ("fastapi", "uvicorn"),
    "fetch": ("html_to_markdown", "w3lib"),
    "images": ("PIL",),
    "mcp": ("mcp", "json5", "jsonschema"),
    "otlp": ("opentelemetry", "opentelemetry.sdk"),
    "postgres": ("psycopg",),
    "schemas": ("jsonschema",),
}
# These are not part of `all`.
ADAPTERS = {
    "langchain": ("langchain_core", "jsonschema"),
    "openai-agents": ("agents", "jsonschema"),
    "pydantic-ai": ("pydantic_ai", "jsonschema"),
}


def installed(extra: str) -> bool:
    return all(map(find_spec, (EXTRAS | ADAPTERS)[extra]))


def require(extra: str, feature: str) -> None:
    """Raise an error that says what to install, unless the extra is there. It loads none of its libraries."""
    if not installed(extra):
        advice = f'Run `pip install ".[{extra}]"` in a clone of Outlast.'
        raise InvalidInput(f"{feature} needs the extra outlast[{extra}]. {advice}")
