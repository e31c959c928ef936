"""What a plugin describes another tool's settings with. The hooks for them are provisional."""

from samplers.settings.dialects import Caveat, Dialect, Order, Range, Sign, Window
from samplers.settings.forms import Flattened, Form, Source
from samplers.settings.table import NAMES as SETTING_NAMES

__all__ = [
    "SETTING_NAMES",
    "Caveat",
    "Dialect",
    "Flattened",
    "Form",
    "Order",
    "Range",
    "Sign",
    "Source",
    "Window",
]
