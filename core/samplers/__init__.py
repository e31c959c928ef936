"""LLM sampling rules, defined once and run batched and per request in any engine."""

from samplers import primitives
from samplers.batch import Batch, apply
from samplers.chain import Chain, Sampler
from samplers.errors import NoLiveTokenError, SamplerError
from samplers.history import History
from samplers.hooks import hookimpl
from samplers.reading import ChainLike, load, parse
from samplers.rules.feedback import AdaptiveP, Mirostat
from samplers.rules.floors import Epsilon, Eta, MinP, PLess, TopA, TopNSigma
from samplers.rules.listed import Ban, LogitBias, MinLength
from samplers.rules.penalties import FrequencyPenalty, PresencePenalty, RepetitionPenalty
from samplers.rules.repeats import Dry, NoRepeatNgram
from samplers.rules.reshaping import DynamicTemperature, QuadraticSmoothing, Temperature
from samplers.rules.truncation import TailFree, TopH, TopK, TopP, Typical, Xtc
from samplers.vocabulary import Vocabulary

__all__ = [
    "AdaptiveP",
    "Ban",
    "Batch",
    "Chain",
    "ChainLike",
    "Dry",
    "DynamicTemperature",
    "Epsilon",
    "Eta",
    "FrequencyPenalty",
    "History",
    "LogitBias",
    "MinLength",
    "MinP",
    "Mirostat",
    "NoLiveTokenError",
    "NoRepeatNgram",
    "PLess",
    "PresencePenalty",
    "QuadraticSmoothing",
    "RepetitionPenalty",
    "Sampler",
    "SamplerError",
    "TailFree",
    "Temperature",
    "TopA",
    "TopH",
    "TopK",
    "TopNSigma",
    "TopP",
    "Typical",
    "Vocabulary",
    "Xtc",
    "apply",
    "hookimpl",
    "load",
    "parse",
    "primitives",
]
