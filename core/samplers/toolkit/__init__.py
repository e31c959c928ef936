"""What adapters and other plugins build on, beyond the names in `samplers`.

`docs/adapting.md` teaches it. `toolkit.serving` has what servers share, `toolkit.command_line` what
commands do, and `toolkit.dialects` describes settings. `toolkit.extras` imports on first use, and
`toolkit.ranks` says which process reports.
"""

from samplers import limits
from samplers.arrays import Array, Ops
from samplers.arrays.statistics import Statistics
from samplers.backends.philox import keyed_uniforms
from samplers.backends.randomness import checked_seed
from samplers.backends.rows import PackedRows
from samplers.backends.separate import SeparateRows
from samplers.batch.compiling import Compiled, EndTokens, Needs, compile
from samplers.batch.cost import Cost
from samplers.batch.observers import new_name
from samplers.batch.token_store import as_tokens
from samplers.chain.arguments import Allowed
from samplers.chain.cache import BoundedCache
from samplers.chain.syntax import unique_mapping, write_literal
from samplers.chain.trust import is_already_checked
from samplers.errors import EarlyEndWarning, PassingError, quote, suggestion, warn
from samplers.primitives import Observe, Observer, Snapshots, View
from samplers.rules.fields import Integer, ShortText, Text
from samplers.toolkit import extras, ranks
from samplers.toolkit.logits import force, to_device
from samplers.toolkit.requests import end_tokens_of, refuse_memory, vocabulary_size
from samplers.toolkit.slot_batch import SlotBatch
from samplers.vocabulary import known_end_tokens, known_index

__all__ = [
    "Allowed",
    "Array",
    "BoundedCache",
    "Compiled",
    "Cost",
    "EarlyEndWarning",
    "EndTokens",
    "Integer",
    "Needs",
    "Observe",
    "Observer",
    "Ops",
    "PackedRows",
    "PassingError",
    "SeparateRows",
    "ShortText",
    "SlotBatch",
    "Snapshots",
    "Statistics",
    "Text",
    "View",
    "as_tokens",
    "checked_seed",
    "compile",
    "end_tokens_of",
    "extras",
    "force",
    "is_already_checked",
    "keyed_uniforms",
    "known_end_tokens",
    "known_index",
    "limits",
    "new_name",
    "quote",
    "ranks",
    "refuse_memory",
    "suggestion",
    "to_device",
    "unique_mapping",
    "vocabulary_size",
    "warn",
    "write_literal",
]
