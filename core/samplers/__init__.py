"""LLM sampling rules, defined once and run batched and per request in any engine."""

from samplers import primitives
from samplers.batch import Batch, apply
from samplers.batch.logprobs import logprobs
from samplers.chain import Chain, Condition, Sampler
from samplers.chain.registry import register
from samplers.errors import NoLiveTokenError, SamplerError
from samplers.history import History
from samplers.hooks import hookimpl
from samplers.reading import ChainLike, load, parse
from samplers.rules.conditions import EndsWith, Inside, Looping, Position, Thinking
from samplers.rules.control import Force, ForceEnd, StopLoops, ThinkingBudget, When
from samplers.rules.feedback import AdaptiveP, Mirostat
from samplers.rules.floors import Epsilon, Eta, MinP, PLess, TopA, TopNSigma
from samplers.rules.listed import Ban, LogitBias, MinLength
from samplers.rules.penalties import FrequencyPenalty, PresencePenalty, RepetitionPenalty
from samplers.rules.repeats import Dry, NoRepeatNgram
from samplers.rules.reshaping import DynamicTemperature, QuadraticSmoothing, Temperature
from samplers.rules.tasks import CitePrompt, LengthBias, LengthDecay, PhraseBias
from samplers.rules.text import Allow, BanText, KnownTokens, Scripts
from samplers.rules.truncation import TailFree, TopH, TopK, TopP, Typical, Xtc
from samplers.vocabulary import Vocabulary

__all__ = [
    "AdaptiveP",
    "Allow",
    "Ban",
    "BanText",
    "Batch",
    "Chain",
    "ChainLike",
    "CitePrompt",
    "Condition",
    "Dry",
    "DynamicTemperature",
    "EndsWith",
    "Epsilon",
    "Eta",
    "Force",
    "ForceEnd",
    "FrequencyPenalty",
    "History",
    "Inside",
    "KnownTokens",
    "LengthBias",
    "LengthDecay",
    "LogitBias",
    "Looping",
    "MinLength",
    "MinP",
    "Mirostat",
    "NoLiveTokenError",
    "NoRepeatNgram",
    "PLess",
    "PhraseBias",
    "Position",
    "PresencePenalty",
    "QuadraticSmoothing",
    "RepetitionPenalty",
    "Sampler",
    "SamplerError",
    "Scripts",
    "StopLoops",
    "TailFree",
    "Temperature",
    "Thinking",
    "ThinkingBudget",
    "TopA",
    "TopH",
    "TopK",
    "TopNSigma",
    "TopP",
    "Typical",
    "Vocabulary",
    "When",
    "Xtc",
    "apply",
    "hookimpl",
    "load",
    "logprobs",
    "parse",
    "primitives",
    "register",
]
