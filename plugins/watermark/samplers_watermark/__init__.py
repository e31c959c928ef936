"""A watermark for generated text, and its detector."""

from samplers_watermark.detection import Detection, detect
from samplers_watermark.rules import Watermark

__all__ = ["Detection", "Watermark", "detect"]
