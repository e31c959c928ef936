"""What release 030b8d3 offered, as recorded in the folder `release` by running that release.

Never record those files again from a later commit: add a new file for a new release.
"""

import importlib
import inspect
import json
from pathlib import Path

import numpy as np

import samplers

FOLDER = Path(__file__).with_name("release")
VOCAB, STEPS, END = 300, 24, 2
POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"
VARIADIC = "VAR_POSITIONAL", "VAR_KEYWORD"


def stored(name):
    return json.loads((FOLDER / name).read_text("utf-8"))


def describe(package):
    """Return the parameters of each public name and method, or None where it takes none."""
    module, found = importlib.import_module(package), {}
    for name in module.__all__:
        value = getattr(module, name)
        found[name] = parameters_of(value)
        for member in members_of(value) if inspect.isclass(value) else ():
            found[f"{name}.{member}"] = parameters_of(getattr(value, member, None))
    return found


def members_of(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("samplers")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    return sorted(name for name in names if not name.startswith("_") or name == "__call__")


def parameters_of(value):
    if inspect.isclass(value) and hasattr(value, "__pydantic_fields__"):
        fields = value.__pydantic_fields__.items()
        return [
            [name, POSITIONAL[1], None if field.is_required() else repr(field.default)]
            for name, field in fields
        ]
    is_class = inspect.isclass(value) and not issubclass(value, BaseException)
    if not (is_class or inspect.isfunction(value)):
        return None
    signature = inspect.signature(value)
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in signature.parameters.values()
    ]


def breaks(old, new):
    """Yield each way in which a call that `old` accepts would fail or change under `new`."""
    for name, before in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif before is not None:
            yield from (f"{name}: {what}" for what in _parameter_breaks(before, new[name] or []))


def _parameter_breaks(before, after):
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(after)}
    for place, (name, kind, default) in enumerate(before):
        if name not in now:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = now.pop(name)
        if new_kind != kind or (kind in POSITIONAL and new_place != place):
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"{name} has another default"
    for name, (_, kind, default) in now.items():
        if default is None and kind not in VARIADIC:
            yield f"{name} is new and required"


def assert_kept(package):
    assert not list(breaks(stored("names.json")[package], describe(package)))


def logits_at(step):
    """Quarters from integer arithmetic, so that no NumPy release or CPU gives other values."""
    mixed = (np.arange(VOCAB) * 7919 + step % 4 * 104_729) ** 2 % 1009
    return (mixed % 17 + (mixed < 40) * (mixed % 13)).astype(np.float32) / 4


def generate(chains, seeds, backend, as_logits=np.array, **options):
    """Return the tokens that each chain draws, in one batch."""
    batch, outputs = samplers.Batch(backend=backend), [[] for _ in chains]
    for key, (chain, seed) in enumerate(zip(chains, seeds, strict=True)):
        batch.add(key, chain, prompt=[5, 6, 7], seed=seed, end_tokens=[END])
    for step in range(options.pop("steps", STEPS)):
        logits = as_logits(np.tile(logits_at(step), (len(chains), 1)))
        for key, token in enumerate(batch.sample(logits, **options).tolist()):
            batch.extend(key, [token])
            outputs[key].append(token)
    return outputs
