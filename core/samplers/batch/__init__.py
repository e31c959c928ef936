"""Keeps requests from step to step, and runs a step over them."""

from samplers.batch.batch import Batch as Batch
from samplers.batch.batch import apply as apply
