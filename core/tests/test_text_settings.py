"""The settings that give `ban_text` and `allow`, in each dialect and on a server."""

import numpy as np
import pytest

import text_tokenizers
from samplers import Allow, BanText, Chain, SamplerError, parse
from samplers.settings.dialects import Dialect, Order, all_dialects
from samplers.settings.reader import read_settings
from samplers.toolkit.serving import Config, Front


@pytest.mark.parametrize("dialect", all_dialects())
def test_every_dialect_runs_them(dialect):
    settings = {"banned_strings": ["a"], "allowed_token_ids": [1], "do_sample": True}
    assert list(parse(settings, dialect)) == [Allow([1], end=False), BanText(["a"])]


def test_a_dialect_that_names_only_ban_runs_ban_text_too():
    dialect = Dialect("other", Order("top_k", before="logit_bias ban"))
    assert read_settings({"banned_strings": ["a"]}, dialect).chain == Chain(BanText(["a"]))


@pytest.mark.parametrize(
    ("text", "is_free"),
    [("Then Marla left", False), ('and she whispered," no', False), ("she whispered. Marl", True)],
)
def test_koboldcpps_bans_ignore_case_and_the_borders_of_tokens(runner, text, is_free):
    chain = parse({"rep_pen": 1, "banned_tokens": ["marla", "she whispered,"]})
    tokenizer = text_tokenizers.byte_level()
    tokens = tokenizer.encode(text)
    outputs = [tokens[:length] for length in range(len(tokens))]
    logits = np.zeros((len(tokens), len(tokenizer)))
    rows = runner.apply(logits, chain, outputs=outputs, tokenizer=tokenizer)
    assert np.isfinite(rows[range(len(tokens)), tokens]).all() == is_free


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"banned_strings": [f"w{n}" for n in range(4097)]}, "'banned_strings'.*4,?096"),
        ({"banned_tokens": ["é" * 65], "bad_words": ["a"]}, "'banned_tokens'.*128"),
        ({"allowed_token_ids": ["a"]}, "'allowed_token_ids' must be a list of token ids"),
        ({"allowed_token_ids": [-1]}, "'allowed_token_ids'"),
    ],
)
def test_a_refusal_names_the_key(settings, message):
    with pytest.raises(SamplerError, match=message):
        parse(settings)


def test_a_list_at_the_limit_is_read():
    strings = [*(f"w{n}" for n in range(4095)), "é" * 64]
    assert list(parse({"banned_strings": strings})) == [BanText(strings)]


class WithOwnField(Front):
    def left_to_engine(self, body, path):
        return ["allowed_token_ids"]


def take(body, kind=Front, **config):
    front = kind(Config.of(config, "config"), text_tokenizers.byte_level(), {}, [0])
    return front.take(body, "/v1/completions")


def test_allowed_ids_join_the_chain_unless_the_engine_has_the_field():
    body = {"allowed_token_ids": [5], "samplers": "top_k(2)"}
    assert take(body) == ({}, parse("allow([5], end=False) | top_k(2)"))
    assert take(body, WithOwnField) == ({"allowed_token_ids": [5]}, parse("top_k(2)"))


@pytest.mark.parametrize("kind", [Front, WithOwnField])
@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("ban_text", {"banned_strings": ["a"]}),
        ("ban_text", {"banned_tokens": ["a"]}),
        ("ban_text", {"samplers": '{"banned_strings": ["a"]}'}),
        ("ban_text", {"samplers": 'when(position(1), ban_text(["a"]))'}),
        ("allow", {"allowed_token_ids": [5]}),
        ("allow", {"allowed_token_ids": [5], "samplers": "top_k(2)"}),
        ("allow", {"samplers": {"allowed_token_ids": [5]}}),
    ],
    ids=str,
)
def test_the_policy_sees_the_rule_however_a_request_asks(kind, name, body):
    others = ["top_k", "when", "position"]
    take(body, kind, allow=[name, *others])
    for config in {"forbid": [name]}, {"allow": others}:
        with pytest.raises(SamplerError, match=f"use {name}\\."):
            take(body, kind, **config)


def test_the_engines_own_field_also_counts_as_ban():
    body = {"allowed_token_ids": [5]}
    assert take(body, WithOwnField, allow=["ban"]) == (body, None)
    with pytest.raises(SamplerError, match="use ban"):
        take(body, WithOwnField, forbid=["ban"])


def test_banned_strings_act_beside_chain_text():
    intake = Config.of({}, "config").intake()
    chain = intake.chain_for({"samplers": "min_p(0.05)", "banned_strings": ["a"]}, {})
    assert str(chain) == 'ban_text(["a"]) | min_p(0.05)'


def test_the_tables_of_allow_are_charged_before_they_are_built():
    front = Front(Config.of({}, "config"), None, {}, [2])
    body = {"samplers": " | ".join(f"allow([{token}])" for token in range(9))}
    assert len(front.take(body, "/v1/completions")[1]) == 9
    with pytest.raises(SamplerError, match="too costly to prepare"):
        front.take({**body, "stop_token_ids": [2**24 - 1]}, "/v1/completions")


@pytest.mark.parametrize(("given", "meant"), [("han", "Han"), ("Hani", "Han"), ("LATIN", "Latin")])
def test_a_script_in_another_spelling_suggests_its_name(given, meant):
    with pytest.raises(SamplerError, match=f'Did you mean "{meant}"'):
        parse(f'scripts(ban=["{given}"])')
