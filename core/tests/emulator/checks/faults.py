"""Faults to plant in the kernel's text, each with a workload in which a sanitizer must find it."""

from typing import NamedTuple


class Fault(NamedTuple):
    check: str  # "address", or where ThreadSanitizer looks: "shared" or "global" memory
    workload: str
    file: str
    pattern: str  # a regular expression with one match
    replacement: str


FAULTS = {
    "no barrier after the bins are cleared": Fault(
        "shared", "mixed", "bins.cuh", r"(?s)(void clear_bins\(.*?)block_barrier\(\);", r"\1"
    ),
    "a block leaves before its team": Fault(
        "shared", "mixed", "step.cu", r"barrier\(TEAM\);", "block_barrier();"
    ),
    "no barrier before a list is scattered": Fault(
        "global", "mixed", "writing.cuh", r"block_barrier\(\);(\s+for_each_listed)", r"\1"
    ),
    "a block writes the tokens of its peers": Fault(
        "global", "mixed", "writing.cuh", r"if \(owns\(token\)\)", ""
    ),
    "a group past the end of a row": Fault(
        "address", "mixed", "segments.cuh", r"(offset_of\(place\)) < left", r"\1 <= left"
    ),
    "a slot past the last": Fault(
        "address",
        "wild_histories",
        "history.cuh",
        r"(span\.slot, 0, history\.slot_count) - 1",
        r"\1",
    ),
    "an entry past the end of a list": Fault(
        "address", "overflowing_lists", "lists.cuh", r"place < LIST_ROOM", "place < LIST_ROOM + 2"
    ),
}
