"""What a plugin describes another tool's settings with. The hooks for them are provisional."""

from samplers.settings.dialects import Dialect, Order, Sign, Window
from samplers.settings.forms import Flattened, Form, Source
from samplers.settings.table import NAMES as SETTING_NAMES

__all__ = ["SETTING_NAMES", "Dialect", "Flattened", "Form", "Order", "Sign", "Source", "Window"]
