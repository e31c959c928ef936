"""Searches in a row's tokens, which are addressed by how far back from the newest they lie.

A *past* is a copy of them in scratch, newest first. An engine may keep its tokens in the host's
memory, where each read crosses the bus, so they are read only once.
"""

import triton
import triton.language as tl

from samplers.backends import encoding
from samplers.backends.triton.basics import any_lane
from samplers.backends.triton.layout import TILE
from samplers.backends.triton.rows import load_array

_SINGLES, _LONGEST_REST = tl.constexpr(encoding.SINGLES), tl.constexpr(encoding.LONGEST_REST)
_SECOND_TOKENS, _FIRST_SETS = (
    tl.constexpr(encoding.SECOND_TOKENS),
    tl.constexpr(encoding.FIRST_SETS),
)
_RESTS = tl.constexpr(encoding.RESTS)
_STARTS_AT_ONCE = tl.constexpr(256)


@triton.jit
def copy_newest(past, length, stored, drafted):
    """Fill a past from the drafts and then the stored tokens, each given with its newest index."""
    tokens, newest, stride = stored
    drafts, newest_draft, draft_count = drafted
    start = 0
    while start < length:
        back = start + tl.arange(0, TILE)
        is_draft, is_stored = back < tl.minimum(draft_count, length), back >= draft_count
        token = load_array(
            tokens, newest - (back - draft_count) * stride, is_stored & (back < length)
        )
        tl.store(
            past + back, token + load_array(drafts, newest_draft - back, is_draft), back < length
        )
        start += TILE
    tl.debug_barrier()


@triton.jit
def token_at(past, back, mask):
    return tl.load(past + back, mask, 0)


@triton.jit
def repeat_lengths(past, back, length, longest):
    """Return for how many places, up to `longest`, each token's past equals the window's end."""
    matching, lengths, depth = back < length, tl.zeros_like(back), 0
    while (depth < longest) & any_lane(matching):
        matching &= back + 1 + depth < length
        newer = token_at(past, depth, depth < length)
        matching &= token_at(past, back + 1 + depth, matching) == newer
        lengths, depth = lengths + matching.to(lengths.dtype), depth + 1
    return lengths


@triton.jit
def stands_at(past, back, length, lists, start, end, mask):
    """Return whether each run `lists[start:end]` lies in the window and ends at `back`."""
    matching, depth = mask & (back >= 0) & (back + end - start <= length), 0
    while any_lane(matching & (depth < end - start)):
        is_tested = matching & (depth < end - start)
        wanted = tl.load(lists + end - 1 - depth, is_tested, 0)
        matching &= ~is_tested | (token_at(past, back + depth, is_tested) == wanted)
        depth += 1
    return matching


@triton.jit
def is_single_breaker(lists, tokens, mask):
    return _holds(lists, tl.zeros_like(tokens).to(tl.int32) + _SINGLES, tokens, mask)


@triton.jit
def tokens_after_breaker(past, length, lists, longest):
    """Return how many tokens follow the breaker that starts last, up to `longest`."""
    reach = tl.minimum(length, longest + tl.load(lists + tl.load(lists + _LONGEST_REST)))
    first_second, last_second = tl.load(lists + _SECOND_TOKENS), tl.load(lists + _SECOND_TOKENS + 1)
    after, start = longest, 0
    while start < reach:
        back = start + tl.arange(0, _STARTS_AT_ONCE)
        is_near, zeros = back < reach, tl.zeros_like(back)
        tokens, has_next = token_at(past, back, is_near), is_near & (back > 0)
        sizes, seconds = (
            is_single_breaker(lists, tokens, is_near).to(tl.int32),
            token_at(past, back - 1, has_next),
        )
        place = _bisect(lists, zeros + first_second, zeros + last_second, seconds, has_next)
        while any_lane(has_next):
            has_next &= place < last_second
            has_next &= tl.load(lists + place, has_next, 0) == seconds
            number = place - first_second
            rest = tl.load(lists + _RESTS + number, has_next, 0)
            end = tl.load(lists + _RESTS + number + 1, has_next, 0)
            firsts = tl.load(lists + tl.load(lists + _FIRST_SETS) + number, has_next, 0)
            found = stands_at(past, back - (end - rest), length, lists, rest, end, has_next)
            sizes = tl.where(
                _holds(lists, firsts, tokens, found), tl.maximum(sizes, 1 + end - rest), sizes
            )
            place += 1
        latest, start = tl.min(tl.where(sizes > 0, back, reach)), start + _STARTS_AT_ONCE
        if latest < reach:
            after = tl.minimum(latest + 1 - tl.max(tl.where(back == latest, sizes, 0)), longest)
            start = reach
    return after


@triton.jit
def _holds(lists, numbers, tokens, mask):
    """Return whether each token is in the sorted list that its entry of `numbers` names."""
    end = tl.load(lists + numbers + 1, mask, 0)
    place = _bisect(lists, tl.load(lists + numbers, mask, 0), end, tokens, mask)
    return mask & (place < end) & (tl.load(lists + place, mask & (place < end), 0) == tokens)


@triton.jit
def _bisect(lists, first, last, tokens, mask):
    while any_lane(mask & (first < last)):
        middle, is_open = (first + last) // 2, mask & (first < last)
        is_later = is_open & (tl.load(lists + middle, is_open, 0) < tokens)
        first, last = (
            tl.where(is_later, middle + 1, first),
            tl.where(is_open & ~is_later, middle, last),
        )
    return first
