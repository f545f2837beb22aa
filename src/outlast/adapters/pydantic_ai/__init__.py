"""Pydantic AI's models, tools and toolsets."""

from outlast.base.extras import require

require("pydantic-ai", "The adapter for Pydantic AI")

from ._model import model
from ._tools import tools

__all__ = ["model", "tools"]
