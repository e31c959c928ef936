"""The kernel's argument. `kernel/launch.cuh` has the same structs, and says what each field is."""

from __future__ import annotations

import ctypes
from typing import Any

MOST_CHANGES = 16  # slots that a launch can write to the table
CARGO_BYTES = 6656  # the columns of 256 rows. The whole argument then stays under 8 KiB

_INT, _I64 = ctypes.c_int32, ctypes.c_int64
_POINTER = _I64


def _fields(*groups: tuple[str, Any]) -> list[tuple[str, Any]]:
    return [(name, kind) for names, kind in groups for name in names.split()]


class Column(ctypes.Structure):
    _fields_ = _fields(("origin stride", _I64), ("width is_cargo", _INT))


class Job(ctypes.Structure):
    _fields_ = _fields(
        ("steps floats ids", _POINTER),
        ("step_count reach prompt_reach is_greedy", _INT),
        ("key", _INT * 2),
        ("ring slot", _INT),
    )


class History(ctypes.Structure):
    _fields_ = _fields(
        ("tokens", Column),
        ("slot_stride slot_count capacity draft_count", _I64),
        ("drafts slots starts prompt_ends ends draft_starts draft_ends newest", Column),
        ("packed_slots", _I64),
    )


class Masks(ctypes.Structure):
    _fields_ = _fields(
        ("table", _POINTER), ("count words", _INT), ("rows entries end_tokens", Column)
    )


class Scratch(ctypes.Structure):
    _fields_ = _fields(("marks wide tokens", _POINTER), ("token_room", _I64))


class Rings(ctypes.Structure):
    _fields_ = _fields(("positions numbers new_numbers", _POINTER))


class LogitRows(ctypes.Structure):
    _fields_ = _fields(
        ("addresses", Column), ("token_stride", _I64), ("vocab known", _INT), ("forced", Column)
    )


class Launch(ctypes.Structure):
    _fields_ = _fields(
        ("task rows team_size", _INT),
        ("drawn logprobs", _POINTER),
        ("logits", LogitRows),
        ("table", _POINTER),
        ("table_size change_count", _INT),
        ("slots", Column),
        ("history", History),
        ("masks", Masks),
        ("scratch", Scratch),
        ("rings", Rings),
        ("uploaded_cargo", _POINTER),
        ("changes", Job * MOST_CHANGES),
        ("cargo", ctypes.c_uint8 * CARGO_BYTES),
    )
