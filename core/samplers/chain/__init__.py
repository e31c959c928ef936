"""Samplers and chains as values, and the text that spells them."""

from samplers.chain.chain import Chain as Chain
from samplers.chain.sampler import Condition as Condition
from samplers.chain.sampler import Sampler as Sampler
