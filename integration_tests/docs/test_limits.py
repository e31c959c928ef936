"""Each limit holds at its bound, and not one past it. docs/limits.md lists most of them.

A probe takes a size, and says whether the library still copes. The figures are written out here,
so that a change in the code or on the page alone fails.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from pydantic.dataclasses import dataclass

import samplers
from benchmarks.schemas import byte_tokenizer
from integration_tests.docs.pages import ROOT
from samplers import Batch, Chain, Dry, Sampler, SamplerError, apply, cli, parse, primitives
from samplers.arrays import ops_for
from samplers.backends.interface import Masks
from samplers.batch.masks.table import MaskTable
from samplers.toolkit import BoundedCache
from samplers.toolkit.command_line.chain_options import add_chain_options, chosen_chain
from samplers.toolkit.serving import Intake
from samplers_grammars import Choice, Grammar, JsonSchema, Quote, Regex, Tags, checks, engines
from samplers_trace import Trace
from samplers_trtllm import BatchedPostProcessor
from samplers_trtllm.books import Prompts

TOKENIZER = byte_tokenizer()


def refusing(message, *builds):
    """Probes for which past the bound means a refusal with this message."""

    def probe_of(build):
        def probe(size):
            try:
                build(size)
            except SamplerError as error:
                if not re.search(message, str(error)):
                    raise
                return False
            return True

        return probe

    return [*map(probe_of, builds)]


def parsing(message, *writes):
    return refusing(message, *(lambda size, write=write: parse(write(size)) for write in writes))


def times(text):
    return lambda count: " | ".join([text] * count)


def added(chain):
    Batch(TOKENIZER).add(0, chain)


def in_file(read, name, text, encoding="utf-8"):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text(text, encoding)
        return read(str(path))


def chosen_from(path):
    parser = argparse.ArgumentParser()
    add_chain_options(parser, "store")
    return chosen_chain(parser.parse_args(["--choices", path]))


def loaded(name, text):
    return in_file(samplers.load, name, text)


def brackets(levels):
    return "[" * levels + "]" * levels


@dataclass(frozen=True)
class Plugin(Sampler):
    step: Any

    def lower(self, vocabulary):
        return [self.step]

    def __str__(self):
        return "plugin()"


def written_in(size):
    """Its text as given is shorter than the one that `str` writes."""
    filler = "a" * (size - len('ban(["", "b"])'))
    return f'ban(["{filler}","b"])'


CHAINS = {
    ("Chain text, as given and as `str` writes it", "256 KiB"): parsing(
        "at most 262144 bytes",
        lambda n: "top_k(1)".ljust(n),
        lambda n: "xtc(1, protect=['é'])".ljust(n - 1),
        written_in,
    ),
    ("Levels of nesting in chain text", "64"): parsing(
        "at most 64 levels", lambda n: "top_k" + "(" * n + "1" + ")" * n
    ),
    ("Samplers in a chain, with the conditions and branches of `when`", "64"): parsing(
        "at most 64 samplers",
        times("top_k(1)"),
        lambda n: f"when(thinking(), {times('top_k(1)')(n - 2)})",
    ),
    ("[Stages](#stages) in a chain", "8"): parsing(
        "at most 8 stages",
        times("presence_penalty(1) | top_k(1)"),
        times("ban([[1]]) | dynamic_temperature(1, 2)"),
        times("quadratic_smoothing(1)"),
        times("xtc(1, protect=['a'])"),
    ),
    ("Grammars in a chain", "1"): parsing("only one grammar", times("json_schema({})")),
    ("Samplers that draw (`mirostat`, `adaptive_p`, `watermark`) in a chain", "1"): parsing(
        "only one sampler that draws",
        times("mirostat()"),
        times("adaptive_p(0.3)"),
        times("watermark('a')"),
    ),
    ("Breakers and `protect` strings in a chain", "256"): parsing(
        "at most 256 breakers",
        lambda n: f"dry(1, breakers={['a'] * 200}) | xtc(1, protect={['b'] * (n - 200) + [7]})",
    ),
    ("Text entries in `logit_bias`, `phrase_bias` and `ban`, in a chain", "1,024"): parsing(
        "at most 1024 text entries",
        lambda n: (
            f"logit_bias({dict.fromkeys([*range(2000), *map(str, range(500))], 1)}) | "
            f"ban({[[1]] * 2000 + ['a'] * (n - 500)})"
        ),
    ),
    ("Characters or ids in a breaker, a `protect` string or a grammar's `after`", "64"): parsing(
        "1 to 64",
        lambda n: f"dry(1, breakers={['é' * n]})",
        lambda n: f"dry(1, breakers={[[0] * n]})",
        lambda n: f"xtc(1, protect={['a' * n]})",
        lambda n: f"json_schema({{}}, after='{'a' * n}')",
    ),
    ("Tokens in a banned phrase", "64"): refusing(
        "1 to 64 tokens",
        lambda n: parse(f"ban({[[0] * n]})"),
        lambda n: added(f"ban({['a' * (n - 1)]})"),  # it is also banned with a space in front
    ),
    ("Entries in a `phrase_bias`", "1,024"): parsing(
        "1,024 pairs", lambda n: f"phrase_bias({[[[1], 1]] * n})"
    ),
    ("The `allowed_length` of `dry`", "64"): parsing("to 64;", "dry(1, allowed_length={})".format),
    ("The `n` of `no_repeat_ngram`", "256"): parsing("to 256;", "no_repeat_ngram({})".format),
    ("Markers that open a block, that close one, or in `ends_with`", "16"): parsing(
        "to 16",
        lambda n: f"when(ends_with({['a'] * n}), top_k(1))",
        lambda n: f"thinking_budget(1, close={['a'] * n})",
    ),
    ("Tokens in a forced text", "256"): refusing(
        "to 256 tokens",
        lambda n: parse(f"force({[1] * n})"),
        lambda n: added(f"force('{'a' * n}')"),
    ),
    ("Strings in a `ban_text`", "4,096"): parsing(
        "up to 4,096 strings", lambda n: f"ban_text({['a'] * n})"
    ),
    ("Bytes in a string of a `ban_text`", "128"): parsing(
        "1 to 128 bytes", lambda n: f"ban_text(['é{'a' * (n - 2)}'])"
    ),
    ("Names and ranges in a `scripts`", "256"): parsing(
        "up to 256 script", lambda n: f"scripts({['Han'] * n})"
    ),
    ("A token id in `allow`", "16,777,215"): parsing("each below", "allow([{}])".format),
    ("The period of a loop", "4,096"): parsing("to 4096", "stop_loops({})".format),
    ("Token ids and other integers", "2,147,483,647"): parsing(
        "must be", "top_k({})".format, "dry(1, window={})".format, "ban([[{}]])".format
    ),
    ("The `count` of a plugin's `KeepEntropy`", "128"): refusing(
        "to 128", lambda n: Chain(Plugin(primitives.KeepEntropy(0.5, count=n)))
    ),
    ("The `window` of a plugin's `Call`", "4,096"): refusing(
        "to 4096", lambda n: Chain(Plugin(primitives.Call(print, window=n)))
    ),
}

# Mirostat starts at 2 bits, where it keeps only token 0 of `FLAT`. Each `SURE` row adds a bit.
MIROSTAT = "mirostat(1, 1)"
SURE, FLAT = np.float32([[0] + [-99] * 255]), np.float32([[0.01] + [0] * 255])


def mirostat_goes_back(steps):
    batch = Batch()
    batch.add(0, MIROSTAT, seed=0)
    for _ in range(300):
        batch.extend(0, batch.sample(SURE.copy()))
    batch.rewind(0, 300 - steps)
    return batch.sample(FLAT.copy())[0] != 0


def dry_penalty(repeated, multiplier, base):
    """That of token 0, which once followed the `repeated` tokens that the history ends in."""
    run = [*range(1, repeated + 1)]
    chain, logits = Dry(multiplier, base, breakers=[]), np.zeros((1, 99), np.float32)
    return -apply(logits, chain, prompts=[[*run, 0, *run]])[0, 0]


def top_h_looks_at(size):
    """A token that it looks at is one of those whose logits can change what is kept."""
    logits = np.full((2, 200), -99, np.float32)
    logits[:, :size] = np.linspace(0, -0.01, size)
    logits[1, size - 1] = -50
    kept = np.isfinite(apply(logits, "top_h(0.9999)")).sum(axis=1)
    return kept[0] != kept[1]


GENERATION = {
    ("Steps that `mirostat` and `adaptive_p` can go back", "255"): [mirostat_goes_back],
    ("Tokens of a repeat that `dry` counts", "64"): [
        lambda n: dry_penalty(n, 1, 1.1) > dry_penalty(n - 1, 1, 1.1)
    ],
    ("The penalty of `dry`", "10,000"): [lambda n: dry_penalty(2, n, 1) == n],
    ("Tokens that `top_h` looks at", "100"): [top_h_looks_at],
}

SETTINGS = {
    ("Settings as JSON text", "256 KiB"): parsing("at most 262144 bytes", "{}".ljust),
    ("A preset file", "1 MiB"): refusing("at most 1 MiB", lambda n: loaded("a", "{}".ljust(n))),
    ("Levels of nesting in JSON or YAML", "64"): refusing(
        "more than 64 deep",
        lambda n: parse(f'{{"stop": {brackets(n - 1)}}}'),
        lambda n: loaded("a.yaml", f"stop: {brackets(n - 1)}"),
        lambda n: loaded("a.yaml", f"stop: &a {brackets(n - 2)}\nuser: [*a]"),
    ),
    ("Text that a file's YAML aliases expand to", "256 KiB"): refusing(
        # A value counts for one more than its length.
        "aliases expand",
        lambda n: loaded("a.yaml", f"stop: &a {'a' * (n - 1)}\nuser: *a"),
    ),
    ("Keys", "1,024"): parsing("at most 1024 keys", lambda n: {f"max_{i}": 1 for i in range(n)}),
    ("Entries in a list of biases or bans", "65,536"): parsing(
        "at most 65536 entries",
        lambda n: {"logit_bias": [[1, 1]] * n},
        lambda n: {"bad_words": ["a"] * n},
    ),
    ("Characters in a list that is given as text", "262,144"): parsing(
        "at most 262144 characters", lambda n: {"bad_words": '["a"]'.ljust(n)}
    ),
    ("Entries in `dry_sequence_breakers`, with those that are skipped", "512"): parsing(
        "'dry_sequence_breakers' must be",
        lambda n: {"dry_multiplier": 1, "dry_sequence_breakers": [""] * n},
    ),
    ("Samplers in an order, such as `sampler_priority`", "64"): parsing(
        "at most 64 samplers", lambda n: {"sampler_order": [0] * n}
    ),
    ("Characters in one name of an order", "64"): parsing(
        "a list of names", lambda n: {"sampler_priority": ["top_k".ljust(n, "_")]}
    ),
}


def before_compiling(message, *builds):
    """Past the bound, no engine may see the source."""

    def without_an_engine(build, size):
        seen = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                engines, "find", lambda name: engines.Engine(lambda s: seen.append(s) or 0, None)
            )
            patch.setattr(checks, "_compile_times", BoundedCache(0))
            try:
                build(size)
            except SamplerError:
                assert not seen
                raise
        assert seen

    return refusing(message, *(lambda n, b=build: without_an_engine(b, n) for build in builds))


def nested(levels):
    return {"items": nested(levels - 1)} if levels > 1 else {}


def keys(count):
    return {"properties": {f"k{n}": True for n in range(count)}}


def any_of(count):
    return {"anyOf": [{"minimum": n} for n in range(count)]}


def linked(count):
    steps = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": {**steps, f"d{count}": {}}}


def schema_option(path):
    add_chain_options(parser := argparse.ArgumentParser(), "store")
    chosen_chain(parser.parse_args(["--schema", path]))


def masks_stay(size):
    """Whether the first is still there after masks of this many bytes, of 1 MiB each."""
    table, masks = MaskTable(), np.zeros((1, 2**18), np.int32)
    places, first = [], np.zeros(1, np.int32)
    for number in range(-(-size // 2**20)):
        masks[0, 0] = number
        [held] = table.upload(ops_for(FLAT), Masks(masks, first, first, first))
        places.append(int(held.entries[0]))
    return places.count(places[0]) == 1


GRAMMARS = {
    ("Bytes of a schema, as compact JSON", "100,000"): before_compiling(
        "100,000 bytes", lambda n: JsonSchema({"title": "a" * (n - 12)})
    ),
    ("Characters of a schema's text, with its white space", "1,000,000"): before_compiling(
        "1,000,000 characters", lambda n: JsonSchema("{}".ljust(n))
    ),
    ("A file for `--schema`", "1 MiB"): refusing(
        "at most 1 MiB",
        # In UTF-16, or it would first be too many characters. Its size is then even.
        lambda n: in_file(schema_option, "a", "{}".ljust((n + 1) // 2), "utf-16-le"),
    ),
    ("Levels of JSON in a schema", "64"): before_compiling(
        "64 levels", lambda n: JsonSchema(nested(n))
    ),
    ("Subschemas", "2,000"): before_compiling(
        "2,000 subschemas", lambda n: JsonSchema({"anyOf": [keys(999), keys(n - 1002)]})
    ),
    ("Entries in a schema keyword", "1,000"): before_compiling(
        "1,000 entries",
        lambda n: JsonSchema({"enum": list(range(n))}),
        lambda n: JsonSchema(keys(n)),
    ),
    ("Combinations of branches for one value", "256"): before_compiling(
        "256 combinations", lambda n: JsonSchema({"allOf": [any_of(2), any_of((n + 1) // 2)]})
    ),
    ("Chained schemas for one value", "64"): before_compiling(
        "64 schemas for one value", lambda n: JsonSchema(linked(n - 1))
    ),
    ("Bytes of a pattern", "10,000"): before_compiling(
        "10,000 bytes",
        lambda n: JsonSchema({"pattern": "a" * n}),
        lambda n: JsonSchema({"patternProperties": {"a" * n: {}}}),
        lambda n: Regex("é" * 100 + "a" * (n - 200)),
    ),
    ("Levels of brackets in a pattern or a Lark text", "64"): before_compiling(
        "64 levels",
        lambda n: Regex("(" * n + r"\([(]" + ")" * n),
        lambda n: Grammar("start: " + "(" * n + '"("' + ")" * n),
    ),
    ("Alternatives in a pattern", "1,000"): before_compiling(
        "1,000 alternatives", lambda n: Regex("|".join(["[|]"] * n))
    ),
    ("Options of a `choice`", "100,000"): before_compiling(
        "100,000 non-empty strings", lambda n: Choice(list(map(str, range(n))))
    ),
    ("Bytes of all its options", "10,000,000"): before_compiling(
        "10,000,000 bytes", lambda n: Choice(["a", "b" * (n - 1)])
    ),
    ("Options of a `choice` on a server", "1,000"): refusing(
        "1,000", lambda n: Choice(list(map(str, range(n)))).check_on_server()
    ),
    ("Bytes of all its options on a server", "100,000"): refusing(
        "100,000", lambda n: Choice(["a", "b" * (n - 1)]).check_on_server()
    ),
    ("A file for `--choices`", "16 MiB"): refusing(
        "16 MiB", lambda n: in_file(chosen_from, "choices.txt", "a".ljust(n, "\n"))
    ),
    ("Bytes of Lark, GBNF or a `quote`", "100,000"): before_compiling(
        "100,000 bytes",
        lambda n: Grammar('start: "a"'.ljust(n)),
        lambda n: Grammar('root ::= "a"'.ljust(n)),
        lambda n: Quote("a" * n),
    ),
    ("Items of a `tags`", "128"): before_compiling(
        "128",
        lambda n: Tags([{"begin": f"<{i}>", "schema": {}, "end": "."} for i in range(n)], ["<"]),
    ),
    ("Rules and terminals in a Lark text", "1,000"): before_compiling(
        "1,000 rules", lambda n: Grammar("\n".join(f'r{i}: "a"' for i in range(n)))
    ),
    # A run of letters has a state before each, and one at its end.
    ('Automaton states of a grammar with `engine="outlines"`', "2,500"): refusing(
        "2,500 states", lambda n: added(Regex(f"a{{{n - 1}}}", "outlines"))
    ),
    ("States on lmfe, in all of a rule's patterns", "1,000"): refusing(
        "1,000 states", lambda n: added(Regex(f"a{{{n - 1}}}", "lmfe"))
    ),
    ("Masks that a batch keeps on a device", "16 MiB"): [masks_stay],
}


def explains(*chains):
    """Whether it gets as far as the model."""
    asked = []

    def complete(*args, **kwargs):
        asked.append(args)
        raise SamplerError("no model")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("samplers_trace.explain.command.complete", complete)
        cli.main(["explain", *(f"--chain={chain}" for chain in chains), "a prompt"])
    return bool(asked)


def fills_in(lost):
    start = {"format": 1, "kind": "sequence", "request": "r"}
    line = json.dumps({**start, "position": lost + 1, "tokens": [5], "pieces": ["a"]})
    return not in_file(Trace.load, "a", line.replace(" ", "")).skipped


TRACES = {
    ("The `top` of one `log_logits`", "100"): parsing("from 1 to 100", "log_logits({})".format),
    ("The `top` of every `log_logits` in a chain, together", "1,024"): parsing(
        "at most 1024 leading", lambda n: f"{times('log_logits(100)')(10)} | log_logits({n - 1000})"
    ),
    ("Samplers in a chain to explain", "31"): [lambda n: explains(times("top_k(9)")(n))],
    ("Chains to compare", "2"): [lambda n: explains(*["top_k(9)"] * n)],
    ("Tokens lost from a trace file before one line", "2,097,152"): [fills_in],
}


def served(settings):
    Intake("top_k top_p min_p").chain_for(settings, {})


SERVERS = {
    ("A request's settings, as JSON with only ASCII in it", "1 MiB"): refusing(
        "at most 1048576 bytes", lambda n: served({"stop": "a" * (n - len('{"stop": ""}'))})
    ),
    ("Levels of nesting in a request's settings", "64"): refusing(
        "more than 64 deep", lambda n: served({"stop": json.loads(brackets(n - 1))})
    ),
}


def step(callback, client, row, token_ids):
    """`token_ids` is by request. Gives the first one's live tokens."""
    logits = [torch.tensor(row[None]) for _ in token_ids]
    histories = [[tokens] for tokens in token_ids.values()]
    callback(list(token_ids), logits, histories, None, [client] * len(token_ids))
    return logits[0].flatten().isfinite().nonzero().flatten().tolist()


def outlasts(steps):
    """Whether Mirostat still remembers a request of ten tokens after these steps of others."""
    callback = BatchedPostProcessor({1: MIROSTAT, 2: "top_k(1)"}, None)
    for length in range(1, 11):
        step(callback, 1, SURE, {0: [0] * length})
    for token_ids in steps:
        step(callback, 2, SURE, token_ids)
    return step(callback, 1, FLAT, {0: [0] * 11}) != [0]


def others(count):
    return dict.fromkeys(range(1, count + 1), (0,))


def knows_the_prompt(later_ids):
    prompts = Prompts()
    for req_id in 0, later_ids:
        prompts.length(req_id, 0, [7])
    return prompts.length(0, 0, [7, 8]) == 1


def keeps_its_chain(requests):
    callback = BatchedPostProcessor(chains := {1: "ban([[1]])"}, None, draw=False)
    step(callback, 1, FLAT, {0: [0]})
    step(callback, None, FLAT, others(requests - 1))
    chains[1] = "ban([[2]])"
    return 2 in step(callback, 1, FLAT, {0: [0, 0]})


TRTLLM = {
    ("Requests kept", "4,096"): [lambda n: outlasts([others(n - 1)])],
    ("Tokens of all the requests kept", "8,388,608"): [lambda n: outlasts([{1: [0] * (n - 10)}])],
    ("Steps of other requests for which one may be absent", "16,384"): [
        lambda n: outlasts([others(128)] * 127 + [others(n - 127 * 128)])
    ],
    ("Later request ids for which a prompt's length is remembered", "262,143"): [knows_the_prompt],
    ("Requests that keep their chain when their client's changes", "8,192"): [keeps_its_chain],
}

PROBES = CHAINS | GENERATION | SETTINGS | GRAMMARS | TRACES | SERVERS | TRTLLM

# These need an engine of their own, or are bounds on memory and work that no input meets exactly.
ELSEWHERE = {
    ("Working memory of a batch on a device", "512 MiB"): (
        "core/tests/test_budget.py",
        "test_array_at_2048_rows",
    ),
    ("Each cache of chains: parsed, compiled for a tokenizer, and read from requests", "32 MiB"): (
        "core/tests/test_slots.py",
        "test_the_caches_stay_within_their_bounds",
    ),
    ("CPU time to compile in the child process", "0.4 s"): (
        "plugins/grammars/tests/test_refusals.py",
        "test_what_would_take_llguidance_minutes_is_refused",
    ),
    ("A chain's estimated cost, unless `max_cost` is set", "100"): (
        "core/tests/test_cost.py",
        "test_a_server_refuses_a_costly_chain_and_names_the_cause",
    ),
    ("CPU time to compile, for each unit of effort", "25 ms"): (
        "plugins/grammars/tests/test_sharing.py",
        "test_the_effort_bounds_the_time_to_compile",
    ),
    ("Parser items in one step, for each unit of effort", "10,000"): (
        "plugins/grammars/tests/test_sharing.py",
        "test_the_effort_bounds_the_items_of_a_step",
    ),
    ("Lexer states of one request, for each 4 units of effort", "250,000"): (
        "plugins/grammars/tests/test_sharing.py",
        "test_a_failure_of_the_lexer_stays_with_its_request",
    ),
    ("Parses that a Lark grammar has open", "500"): (
        "plugins/grammars/tests/test_following.py",
        "test_an_ambiguous_grammar_is_ended_before_it_grows_slow",
    ),
    ("Compiled grammars that are cached for a tokenizer", "128 MiB"): (
        "plugins/grammars/tests/test_following.py",
        "test_compiled_grammars_are_shared_and_bounded",
    ),
    ("A request's body, unless `max_body_bytes` is set", "64 MiB"): (
        "integration_tests/vllm/test_middleware.py",
        "test_it_bounds_what_it_reads",
    ),
}


@pytest.mark.parametrize(("what", "figure"), PROBES, ids=[what for what, _ in PROBES])
def test_a_limit_holds_at_its_bound_and_not_past_it(what, figure):
    digits, _, unit = figure.replace(",", "").partition(" ")
    most = int(digits) * {"": 1, "KiB": 2**10, "MiB": 2**20}[unit]
    for number, probe in enumerate(PROBES[what, figure]):
        assert (probe(most), probe(most + 1)) == (True, False), f"probe {number}"


def test_every_row_of_the_page_has_a_test():
    page = (ROOT / "docs/limits.md").read_text("utf-8")
    page = re.sub(r"\| Part of a chain \|.*?\n\n", "", page, flags=re.S)  # prices, not limits
    rows = re.findall(r"^\| (.*?) \| (.*?) \|", page, re.M)
    limits = [row for row in rows if row[0] not in ("What", "---")]
    assert len(limits) == len(set(limits)) > 10
    assert set(limits) <= {*PROBES, *ELSEWHERE}
    for path, test in ELSEWHERE.values():
        assert f"\ndef {test}(" in (ROOT / path).read_text("utf-8"), test
