"""A stand-in for a grammar."""

import numpy as np

from samplers.primitives import Follower


class FixedFollower(Follower):
    """Allows the same tokens at every step. `allowed` has a flag for each, in whole words."""

    def __init__(self, allowed):
        self.words, self.mask = len(allowed) // 32, np.packbits(allowed, bitorder="little")

    def follow(self, kept, tokens):
        return True

    @classmethod
    def fill(cls, followers, masks):
        masks[:] = [follower.mask.view(np.int32) for follower in followers]
        return {}
