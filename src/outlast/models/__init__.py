"""Model providers. Importing this is cheap: httpx and the price list load on first use."""

from outlast.core.usage import Prices

from .hosted import resolve, warm_up
from .pool import connections
from .protocol import Model, ModelError, Stream
from .settings import ModelSettings

__all__ = ["Model", "ModelError", "ModelSettings", "Prices", "Stream", "connections", "resolve", "warm_up"]
