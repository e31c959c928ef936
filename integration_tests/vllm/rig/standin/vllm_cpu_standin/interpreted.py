"""What the V2 runner's kernels need in order to run, and run sooner, in Triton's interpreter."""

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample


def keep_conditions_boolean():
    """A broadcast scalar comparison comes out as integers, which the grammar kernel trips on."""
    splat = interpreter.InterpreterBuilder.create_splat

    def create_splat(self, block_type, scalar):
        if scalar.data.dtype == np.bool_:
            scalar = interpreter.TensorHandle(scalar.data, tl.int1)
        return splat(self, block_type, scalar)

    interpreter.InterpreterBuilder.create_splat = create_splat


def widen_draw():
    """Draw from a row in one block, not dozens. Noise is keyed by token id, so no draw changes."""
    code = gumbel_sample.__code__
    constants = tuple(65536 if value == 1024 else value for value in code.co_consts)
    gumbel_sample.__code__ = code.replace(co_consts=constants)


def install():
    topk_topp_sampler.HAS_TRITON = False  # that kernel fails when interpreted; take the torch path
    keep_conditions_boolean()
    widen_draw()
