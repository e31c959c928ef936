"""Settings in a tool's own form. An input is a byte for the way in, and then the text."""

import json
import tempfile
from pathlib import Path

from fuzz import values
from fuzz.promises import chain_or_refusal
from samplers import load, parse

_FIELDS = {
    "temperature": 0.7,
    "minPSampling": {"checked": True, "value": 0.1},
    "llama.mirostatSampling": {"version": 2, "learningRate": 0.1, "targetEntropy": 5},
    "llama.logitBias": [[1, "-inf"], [2, 1]],
    "structured": {"type": "none"},
}
_LM_STUDIO = [{"key": f"llm.prediction.{key}", "value": value} for key, value in _FIELDS.items()]
_SAMPLES = [
    ("a.sh", "# a\nllama-server -m a --temp 0.7 \\\n -l 5+1 --samplers 'top_k;temperature' | tee"),
    ("a.sh", "--dry-multiplier 1 --dry-sequence-breaker '\\n' --ignore-eos --sampler-seq dk"),
    ("a.bat", 'REM a\nllama-cli.exe --path "C:\\a" ^\n --top-k "4"'),
    ("a.ps1", '& .\\llama-cli `\n --dry-sequence-breaker "`n" --min-p 0.1'),
    ("a.ini", "version = 1\n[*]\ntemp = 0.5 ; a\n[m]\ntop-k = 4\nlogit-bias = 5-inf\n"),
    ("a.ini#m", "[m]\ntop-k = 4\n[n]\nsamplers = top_k;min_p\n"),
    ("Modelfile", 'FROM a\nSYSTEM """b\nc"""\nPARAMETER top_k 4\nPARAMETER stop "d"\n'),
    ("a.txt", 'Temperature=0.7, TopK: 4; bad_words=["a"] logit_bias={"1": 2} top_p=\'0.9\''),
    ("a.json", json.dumps({"operation": {"fields": _LM_STUDIO}})),
    ("a.json", json.dumps({"inference_params": {"temp": 0.2, "penalize_nl": False}})),
    ("a.yml", json.dumps({"top_k": {"override": 4, "force": True}, "stop": {"override": []}})),
    ("a.yml", "top_k:\n  override: 4\n  force: false\n"),
    ("a.txt", 'root ::= "a"+\n'),
]
_WAYS = [None, *dict.fromkeys(name for name, _ in _SAMPLES)]  # None is text given to `parse`
_MEANINGFUL = ["override", "checked", "value", "key", "fields", "dialect", "-inf", *_FIELDS]
WORDS = [
    *[" --temp ", " --top-k=", " -l ", " --grammar ", " --no-escape", "llama-cli ", "$A", "%A%"],
    *[" \\\n", " ^\n", " `\n", "$'", "\\x41", "[*]\n", "\nPARAMETER ", "\nMESSAGE user ", '"""'],
    *["```", "//", "\u00a0", "\u2014", "\u201c", "0,9", "-inf", "1e999", "dialect=", *_MEANINGFUL],
]


def seeds():
    for name, text in _SAMPLES:
        for way in 0, _WAYS.index(name):
            yield bytes([way]) + text.encode()


def check(data):
    if not data:
        return
    if (name := _WAYS[data[0] % len(_WAYS)]) is None:
        chain_or_refusal(lambda: parse(data[1:].decode(errors="surrogateescape")))
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name.partition("#")[0]).write_bytes(data[1:])
        chain_or_refusal(lambda: load(Path(folder, name)))


def mutate(data, dice):
    """Change a value of a JSON document, or put a line of another sample into any other text."""
    try:
        document = json.loads(data[1:])
    except (ValueError, RecursionError):
        lines = data[1:].split(b"\n")
        line = dice.choice(dice.choice(_SAMPLES)[1].split("\n"))
        lines.insert(dice.randint(0, len(lines)), line.encode())
        return data[:1] + b"\n".join(lines)
    return data[:1] + json.dumps(values.changed(document, dice, _MEANINGFUL)).encode()
