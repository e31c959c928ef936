"""Small functions that all kernels use: records, logits of any dtype, and float32's edges."""

import triton
import triton.language as tl

from samplers.backends.triton.layout import (
    CHUNK,
    HIGHEST,
    INF,
    LOWEST,
    READS_WIDE,
    TINY,
)


@triton.jit
def load_float(word):
    return tl.load(word).to(tl.float32, bitcast=True)


@triton.jit
def width_of(vocab):
    """Return the width of a row of scratch: the vocabulary, rounded up to whole chunks."""
    return (vocab + CHUNK - 1) // CHUNK * CHUNK


@triton.jit
def find_values(logits, row_stride, wide, vocab, row, place, stage):
    """Return where a stage reads its row: in the logits, or in their float32 copy."""
    is_wide = tl.load(stage + READS_WIDE) != 0
    return logits + row * row_stride, wide + place * width_of(vocab), is_wide


@triton.jit
def fetch(values, places, mask):
    """Load logits as float32, with `-inf` for NaN and outside the mask."""
    logits, wide, is_wide = values
    if is_wide:  # noqa: SIM108
        x = tl.load(wide + places, mask)
    else:
        x = widen(tl.load(logits + places, mask))
    return tl.where(mask & (x > -INF), x, -INF)


@triton.jit
def sanitize(x, is_infinite):
    """Return `x`, or in a row that holds `+inf`, 0 for those tokens and `-inf` for the rest."""
    return tl.where(is_infinite, tl.where(x == INF, 0.0, -INF), x)


# Triton's interpreter converts bfloat16 wrongly, and integer steps cost a GPU nothing.
@triton.jit
def widen(x):
    if x.dtype == tl.bfloat16:
        wide = (x.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    else:
        wide = x.to(tl.float32)
    return wide


@triton.jit
def narrow(x, logits):
    """Round to the dtype that `logits` points to."""
    if logits.dtype.element_ty == tl.bfloat16:
        bits = x.to(tl.int32, bitcast=True)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        narrowed = rounded.to(tl.int16).to(tl.bfloat16, bitcast=True)
    else:
        narrowed = x.to(logits.dtype.element_ty)
    return narrowed


@triton.jit
def saturate(x):
    return tl.minimum(tl.maximum(x, LOWEST), HIGHEST)


@triton.jit
def next_up(x):
    """Return the next float32. After 0 it skips the denormals, which a GPU may flush."""
    bits = x.to(tl.int32, bitcast=True)
    return tl.where(x == 0, TINY, (bits + tl.where(x > 0, 1, -1)).to(tl.float32, bitcast=True))


@triton.jit
def log1p(x):
    rounded = (1.0 + x) - 1.0
    return tl.where(rounded == 0, x, tl.log(1.0 + x) * (x / rounded))


@triton.jit
def any_lane(mask):
    return tl.max(mask.to(tl.int32)) > 0
