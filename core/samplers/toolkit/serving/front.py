"""`Front`: what every server does with the body of a request. A subclass adds its engine's ways."""

from __future__ import annotations

import contextlib
import inspect
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from samplers.batch.compiling import compile
from samplers.chain import Chain
from samplers.chain.registry import known_samplers
from samplers.errors import Refusal, SamplerError
from samplers.toolkit.serving import bodies, metrics
from samplers.toolkit.serving.bodies import Body
from samplers.toolkit.serving.config import Config
from samplers.toolkit.serving.folding import Flat, is_setting
from samplers.toolkit.serving.intake import CONSTRAINTS, NEUTRAL, Admission
from samplers.toolkit.serving.refusals import check_sole_constraint
from samplers.toolkit.serving.start_up import readable_tokenizer, warm_up_chains


class Front:
    """Takes a request's sampling out of its body, and checks the chain that it gives.

    `model_fields` are the engine's defaults for the fields in `NEUTRAL`, and `end_tokens` the ids
    on which it always stops. A subclass sets what its hooks need before it calls `__init__`, which
    tries the operator's chains. Threads may share a front.
    """

    truncation = "top_k top_p min_p"
    """The engine's own order of these three."""
    routes: tuple[str, ...] = "/v1/completions", "/v1/chat/completions"
    """The ends of the paths whose bodies it reads."""

    def __init__(
        self, config: Config, tokenizer: Any, model_fields: Flat, end_tokens: Collection[int]
    ) -> None:
        self.intake, self.max_body_bytes = config.intake(self.truncation), config.max_body_bytes
        self.tokenizer, self._end_tokens = readable_tokenizer(tokenizer), set(end_tokens)
        self.model_fields = {name: model_fields[name] for name in NEUTRAL if name in model_fields}
        warm_up_chains(self.tokenizer)  # reads the tokenizer now, so that no request waits for that
        self._configured = []  # held, so that no crowd of requests can evict their tables
        for key, chain in self.intake.configured.items():
            try:
                self.check(chain, None)
                self._configured.append(compile(chain, self.tokenizer, self._end_tokens))
            except SamplerError as error:
                raise SamplerError(f"In the config's {key}: {error}") from None

    def take(self, given: Body, path: str) -> tuple[Body, Chain | None]:
        """Return the body that the engine should see, and the chain, if the request has one."""
        with self.counting() as admitted:
            body = self.translated(dict(given), path)
            left = self.left_to_engine(body, path)
            settings = {key: body.pop(key) for key in list(body) if _is_ours(key, body[key], left)}
            settings = {k: v for k, v in settings.items() if v or k not in CONSTRAINTS}
            settings |= self.pop_inner_settings(body)
            self.check_engines_part(body)
            fields = {name: body.get(name) for name in NEUTRAL}
            defaults, takes_default = self.fields_for(path), self.takes_default(body)
            if (admission := self.intake.admit(settings, fields, defaults, takes_default)) is None:
                return body, None
            self.check(admission.chain, body)
            if body.get("use_beam_search"):
                raise Refusal("No chain runs in beam search here. Leave out use_beam_search.")
            check_sole_constraint(admission.chain, _as_sent(bodies.constraint_in(body), given))
            self.prepare(admission, self.end_tokens_for(body))
            admitted.append(admission)
            return self.carrying(admission.chain, body), admission.chain

    def check_engines_part(self, body: Mapping[str, Any]) -> None:
        """Hold to the policy what the request asks of the engine itself."""
        self.intake.policy.check_names(bodies.samplers_in(body))
        if body.get("allowed_token_ids"):
            self.intake.policy.check_allowed_ids()
        # The engine adds it first. An overflow would leave the required chain nothing to choose.
        if self.intake.required and bodies.has_huge_bias(body):
            raise Refusal("On this server, logit_bias takes numbers from -100 to 100.", "forbidden")

    def admit_filled(self, settings: Flat, values: Flat, takes_default: bool) -> Admission | None:
        """Admit a request whose fields the engine has filled in, as on a route that we do not read.

        A field then counts as the client's only if it is neither neutral nor the model's default.
        """
        fields = {
            name: value
            for name, value in values.items()
            if value not in (NEUTRAL[name], self.model_fields.get(name))
            or (name, value) == ("temperature", 0)
        }
        return self.intake.admit(settings, fields, values, takes_default)

    def prepare(self, admission: Admission, end_tokens: Collection[int]) -> None:
        """Refuse now what a worker could only end in silence."""
        self.intake.policy.check_cost(admission.charged, end_tokens)
        compile(admission.chain, self.tokenizer, end_tokens)

    @contextlib.contextmanager
    def counting(self) -> Iterator[list[Admission]]:
        """Count the block's refusal in the metrics, or else the admission that it appends."""
        start, admitted = time.perf_counter(), list[Admission]()
        try:
            yield admitted
        except SamplerError as error:
            metrics.count_refusal(error)
            raise
        for admission in admitted:
            metrics.count_request(admission, time.perf_counter() - start)

    def description(self) -> dict[str, Any]:
        """Return the answer to `GET /v1/samplers`."""
        intake, policy = self.intake, self.intake.policy
        summaries = {
            name: (inspect.getdoc(kind) or "").partition("\n")[0]
            for name, kind in sorted(known_samplers().items())
            if policy.permits(name)
        }
        return {
            "samplers": summaries,
            "presets": {name: str(chain) for name, chain in intake.presets.chains.items()},
            "default": None if intake.default is None else str(intake.default),
            "require": str(intake.required) or None,
            "allow": policy.allow,
            "forbid": policy.forbid,
            "max_cost": policy.max_cost,
        }

    def end_tokens_for(self, body: Body) -> list[int]:
        """Return the ids on which the engine will stop this request."""
        stops = body.get("stop_token_ids")
        own = [one for one in stops if type(one) is int] if isinstance(stops, list) else []
        return sorted(self._end_tokens.union(own))

    # The rest are hooks for an engine. Each `body` is a copy, whose top level it may change.

    def translated(self, body: Body, path: str) -> Body:
        """Return the body with other servers' fields under the engine's own names."""
        return body

    def left_to_engine(self, body: Body, path: str) -> Collection[str]:
        """Return the keys that the engine acts on itself before a chain, such as `min_tokens`."""
        return ()

    def pop_inner_settings(self, body: Body) -> Mapping[str, Any]:
        """Take out and return the settings in the engine's field for extensions."""
        return {}

    def fields_for(self, path: str) -> Flat:
        """Return the defaults that the engine would give the fields on this route."""
        return self.model_fields

    def takes_default(self, body: Body) -> bool:
        """Return whether the default suits the request. Penalties spoil tool calls and JSON."""
        return not (
            bodies.has_tools(body) or bodies.constraint_in(body) or body.get("use_beam_search")
        )

    def check(self, chain: Chain, body: Body | None) -> None:
        """Raise a `Refusal` if the engine cannot run the chain. The operator's have no body."""

    def carrying(self, chain: Chain, body: Body) -> Body:
        """Return the body with the engine's own sampling off. It may also carry the chain."""
        return {key: value for key, value in body.items() if key not in NEUTRAL}


def _is_ours(key: str, value: Any, left: Collection[str]) -> bool:
    if key == "logit_bias" and key in left:  # llama.cpp also takes pairs, text and false
        return not (value is None or bodies.is_openai_bias(value))
    return (is_setting(key) or key in CONSTRAINTS) and key not in NEUTRAL and key not in left


def _as_sent(constraint: str | None, given: Body) -> str | None:
    """Return the client's own name for a constraint, which may have been translated."""
    guided = (key for key in given if key.startswith("guided_") and given[key])
    return constraint and next(guided, constraint)
