"""Testing agents: a scripted model, an embedded environment, automatic deciders and real crashes."""

from typing import TYPE_CHECKING

from outlast.lazy import lazy_names

if TYPE_CHECKING:
    from .scripted import ScriptedModel, call, say

__all__ = ["ScriptedModel", "call", "say"]

# Pytest imports this package in every run, for the plugin, so names load on first use.
_MODULES = {"scripted": ("ScriptedModel", "call", "say")}

if not TYPE_CHECKING:
    __getattr__ = lazy_names(globals(), _MODULES)
