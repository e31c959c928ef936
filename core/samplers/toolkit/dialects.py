"""What a plugin describes another tool's settings with. The hook for dialects is provisional."""

from samplers.settings.dialects import Dialect, Order, Sign, Window

__all__ = ["Dialect", "Order", "Sign", "Window"]
