"""Settings in each tool's own form, and files that only look like presets."""

import json
import warnings

import pytest

from samplers import SamplerError, load, parse
from samplers.toolkit.serving import Intake

pytestmark = pytest.mark.filterwarnings("error")

CHAIN = "top_k(30) | temperature(0.4)"


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return save


def parts(chain):
    return {str(parse(sampler)) for sampler in chain}


def lm_studio(**values):
    fields = [{"key": f"llm.prediction.{key}", "value": value} for key, value in values.items()]
    return {"identifier": "@local:mine", "name": "mine", "operation": {"fields": fields}}


LLAMACPP = [
    ("run.sh", "llama-server -m tiny.gguf --temp 0.4 --top-k 30\n"),
    ("flags", "--main-gpu 1 --temp 0.4\n--top_k=30\n"),
    (
        "run.sh",
        "#!/bin/sh\n# it's --temp 2\nmake -j 8\n./main --temp 0.4 \\\n --top-k 30 2>&1 | tee",
    ),
    (
        "run.sh",
        "llama-cli -a a#b -p '--top-p 0.1' -r \"--min-p\" --temp '0.4' --top-k 30 # --temp 1",
    ),
    ("run.sh", "docker run -l a ghcr.io/ggml-org/llama.cpp:server --temp 0.4 --top-k 30; ls -l"),
    (
        "run.bat",
        'REM it\'s --temp 2\nllama-server.exe --path "C:\\a\\" ^\n--temp 0.4 ^\n--top-k 30',
    ),
    ("run.ps1", "<# --temp 2 #>\n& .\\llama-server.exe `\n  --temp 0.4 `\n  --top-k 30\n"),
    ("models.ini", "[*]\nctx-size = 4096\ntemp = 0.4\ntop-k = 30\n"),
    ("a.txt", "version = 1\n[*]\ntemperature = 1\n  LLAMA_ARG_TOP_K = 30 ; a\n[m]\ntemp = 0.4#b\n"),
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(("name", "text"), LLAMACPP)
def test_llamacpp_as_a_file_and_as_text(save, name, text, line_end):
    text = text.replace("\n", line_end)
    assert load(save(name, text)) == parse(text) == parse(CHAIN)


def test_a_dialect_that_is_named_wins():
    assert str(parse("--temp 0.4 --top-k 30", "vllm")) == "temperature(0.4) | top_k(30)"


# Every flag under "sampling params" in `llama-server --help` of build 9222, as in ci/bench.
DRY, MIROSTAT = "--dry-multiplier 1", "--mirostat 2"
ADAPTIVE = "--sampler-seq a --adaptive-target 0.5"
READ = [
    ("--samplers 'temperature;top_k' --top-k 3 --temp 2", "temperature(2) | top_k(3)"),
    ("--samplers temperature;top_k --top-k 3 --temp 2", "temperature(2) | top_k(3)"),
    ("--sampler-seq tk --top-k 3 --temp 2", "temperature(2) | top_k(3)"),
    ("--sampling-seq tk --top-k 3 --temp 2", "temperature(2) | top_k(3)"),
    ("--temperature 2 -s 1 --seed 1 -bs --backend-sampling", "temperature(2)"),
    ("--top-p 0.5 --min-p 0.1", "top_p(0.5) | min_p(0.1)"),
    ("--top-nsigma 2", "top_n_sigma(2)"),
    ("--top-n-sigma 2", "top_n_sigma(2)"),
    ("--xtc-probability 0.5 --xtc-threshold 0.2", {"xtc_probability": 0.5, "xtc_threshold": 0.2}),
    ("--typical 0.5", "typical(0.5)"),
    ("--typical-p 0.5", "typical(0.5)"),
    ("--repeat-penalty 1.1 --repeat-last-n 9", "repetition_penalty(1.1, window=9)"),
    ("--presence-penalty -1", {"presence_penalty": -1}),
    ("--frequency-penalty 1", {"frequency_penalty": 1}),
    (
        f"{DRY} --dry-base 2 --dry-allowed-length 3 --dry-penalty-last-n 9",
        "dry(1, base=2, allowed_length=3, window=9)",
    ),
    (
        rf"{DRY} --dry-sequence-breaker '\n' --dry-sequence-breaker , --dry-sequence-breaker $'\t'",
        {"dry_multiplier": 1, "dry_sequence_breakers": ["\n", ",", "\t"]},
    ),
    (f"{DRY} --dry-sequence-breaker none", {"dry_multiplier": 1, "dry_sequence_breakers": []}),
    (f"{ADAPTIVE} --adaptive-decay 0.5", "adaptive_p(0.5, decay=0.5)"),
    ("--temp 1 --dynatemp-range 0.5 --dynatemp-exp 2", "dynamic_temperature(0.5, 1.5, exponent=2)"),
    (f"{MIROSTAT} --mirostat-lr 0.2 --mirostat-ent 3", "mirostat(tau=3, eta=0.2)"),
    ("-l 5+1 --logit-bias 5+0.5 -l 6-inf -l 7-2", {"logit_bias": {5: 1.5, 6: False, 7: -2}}),
    ("--ignore-eos --temp 2", {"ignore_eos": True, "temperature": 2}),
]
UNSUPPORTED = ["--grammar", "--grammar-file", "-j", "--json-schema", "-jf", "--json-schema-file"]


@pytest.mark.parametrize(("text", "meaning"), READ)
def test_each_sampling_flag_is_read(text, meaning):
    with warnings.catch_warnings(record=True) as ours:
        warnings.simplefilter("always")
        chain = parse(text)
    with warnings.catch_warnings(record=True) as theirs:
        warnings.simplefilter("always")
        assert chain == parse(meaning, "llamacpp")
    assert len(ours) == len(theirs)


@pytest.mark.parametrize("flag", UNSUPPORTED)
def test_each_other_sampling_flag_is_named_as_unsupported(flag):
    with pytest.raises(SamplerError, match=f"'{flag}' is not supported"):
        parse(f"llama-server {flag} x")


MODELS = "[*]\ntop-k = 30\ntemp = 1.5\n[small]\ntemp = 0.4\n[org/big:Q4]\ntop-k = 5\n"


def test_a_model_is_chosen_after_a_hash(save):
    path = save("models.ini", MODELS)
    assert load(f"{path}#small") == parse(CHAIN)
    assert load(f"{path}#org/big:Q4") == parse("top_k(5) | temperature(1.5)")
    assert load(f"{path}#*") == parse("top_k(30) | temperature(1.5)")
    with pytest.raises(SamplerError, match="Did you mean 'small'"):
        load(f"{path}#smal")
    with pytest.raises(SamplerError, match="no parts to choose"):
        load(save("a.json", "{}") + "#small")
    assert load(save("models.ini#big", "top_k(1)")) == parse("top_k(1)")


def test_a_command_is_chosen_by_its_line(save):
    path = save("run.sh", "llama-cli --temp 2\nllama-cli --temp 0.4 --top-k 30\n")
    assert load(f"{path}#2") == parse(CHAIN)


@pytest.mark.parametrize(
    "rest",
    [
        "# mine\nPARAMETER temperature 0.4\nPARAMETER top_k 30\n",
        'parameter\ttemperature "0.4"\nSYSTEM """Say\nPARAMETER top_p 0.1\n```\n--min-p 1"""\n'
        'PARAMETER stop "#"\nPARAMETER stop b\nMESSAGE user "a\nb"\nPARAMETER top_k 30',
    ],
)
def test_modelfile(save, rest):
    assert parts(load(save("Modelfile", f"FROM tiny\n{rest}"))) == parts(parse(CHAIN))


def test_lm_studio_reads_only_ticked_boxes(save):
    preset = lm_studio(
        temperature=0.4,
        minPSampling={"checked": True, "value": 0.1},
        topPSampling={"checked": False, "value": 0.9},
        systemPrompt="Hello",
        structured={"type": "none"},
    )
    chain = load(save("mine.preset.json", json.dumps(preset)))
    assert parts(chain) == {"temperature(0.4)", "min_p(0.1)"}
    assert parse(preset) == chain


def test_lm_studio_mirostat_and_bans():
    mirostat = {"version": 2, "learningRate": 0.2, "targetEntropy": 3}
    preset = lm_studio(**{"llama.mirostatSampling": mirostat, "llama.logitBias": [[5, "-inf"]]})
    assert parse(preset) == parse("ban([[5]]) | mirostat(tau=3, eta=0.2)")


def test_lm_studio_before_version_0_3():
    section = {"temp": 0.4, "top_k": 30, "antiprompt": ["a"], "pre_prompt": ""}
    preset = {"name": "a", "load_params": {"n_ctx": 9}, "inference_params": section}
    assert parts(parse(preset)) == parts(parse(CHAIN))


def test_tabbyapi_overrides(save):
    text = "temperature:\n  override: 0.4\n  force: false\nlogit_bias:\n  override:\n"
    assert load(save("mine.yml", text)) == parse("temperature(0.4)")


def test_a_bias_on_the_word_override_is_no_override():
    assert parse({"logit_bias": {"override": 2}}) == parse("logit_bias({'override': 2})")


def test_yaml_that_quotes_a_command_stays_yaml(save):
    assert load(save("a.txt", "prompt: llama-cli --temp 2\ntop_k: 4")) == parse("top_k(4)")


@pytest.mark.parametrize(
    "text",
    [
        "temperature=0.4 top_k=30",
        "Temperature = 0.4, and TopK=30",
        "temp: 0.4; Top K: 30",
        "# mine\ntop-k=30,\ntemperature='0.4'  # warm\nmin_p=None\nbad_words=[]",
    ],
)
def test_pairs(text):
    assert parse(text) == parse(CHAIN)


WARNED = [
    ("--top-k 3 --tmep 1", "'--tmep'. Did you mean 'temp'"),
    ("--top-k 9 --top-k 3", "only '3' counts"),
    ("--top-k 3 --reasoning-budget 0", "'--reasoning-budget' is not supported"),
    ("llama-server --top-k 3 $MORE", r"flags in '\$MORE' are left out"),
    ("other-tool --top-k 3", "'other-tool' are read as llama.cpp's"),
    ("[m]\ntop-k = 3\nsamplers = top_k;temperature", "';temperature'.*as a comment"),
    ("[m]\ntop-k = 9\ntop-k = 3", "only '3' counts"),
    ("FROM a\nPARAMETER top_k 9\nPARAMETER top_k 3", "only '3' counts"),
    (lm_studio(topKSampling=3, newSampling=1), "'llm.prediction.newSampling'"),
]


@pytest.mark.parametrize(("spec", "message"), WARNED)
def test_what_is_left_out_is_named(spec, message):
    with pytest.warns(UserWarning, match=message):
        assert parse(spec) == parse("top_k(3)")


REFUSED = [
    ("a.ini", MODELS, "several models: 'small', 'org/big:Q4'.*'#small'"),
    ("a.ini", "[a]\ntemp = 1\ntop-k 3", "Line 3 of this llama.cpp .ini"),
    ("a.sh", "llama-cli --temp 1\nllama-cli --temp 2", "several commands"),
    ("a.sh", "llama-cli --temp 1 && llama-cli --temp 2", "lines: '1', '1.2'"),
    ("a.ini", "\n", "file is empty"),
    ("a.yml", "top_k:\n\toverride: 3", "Line 2 is indented with a tab"),
    ("a.yml", "```yaml\ntop_k: 3\n```", "yml: Line 1 is a Markdown fence"),
    ("a.sh", "T=1\nllama-cli --temp $T", r"the variable '\$T'"),
    ("a.sh", "llama-cli --temp --top-k 3", "'--temp' needs a value"),
    ("a.sh", "llama-cli --temp 0,7", "decimal point"),
    ("a.sh", "llama-cli -p 'a --temp 1", "never closed"),
    ("a.sh", "llama-cli --temp\xa01", "no-break"),
    ("a.sh", "llama-cli -m a\xa0--temp 1", "no-break"),
    ("a.sh", "llama-cli \u2014temp 1", "typographic dash"),
    ("a.sh", "echo hello\nls", "script with no llama.cpp command"),
    ("a.md", "Run:\n```sh\nllama-cli --temp 1\n```", "Line 2 is a Markdown fence"),
    ("Modelfile", 'FROM a\nSYSTEM """b\nPARAMETER top_k 3', "opens at line 2"),
    ("Modelfile", "FROM a\nPARAMETER top_k 3 # few", "Line 2 has a comment"),
    ("Modelfile", "FROM a\nPARAMTER top_k 3", "'PARAMTER'"),
    ("a.txt", "min_p=0,05", "decimal point"),
    ("a.txt", "min_p=0.1 | top_k=3", "write chain text"),
    ("a.txt", "min_p=0.1 min_p=0.2", "given twice"),
    ("a.yml", "top_k:\n  override: 3\ntop_p:\n  overide: 0.5", "'top_p' must hold 'override'"),
    ("a.yml", "top_k:\n\xa0\xa0override: 3", "Line 2 has a no-break space"),
    ("a.yml", "top_k:\xa03", "Line 1 has a no-break space"),
    ("a.yml", "top_k: 3,\ntop_p: 1", "Line 1 has a trailing comma"),
    ("a.json", '{"top_k": 3,\n"top_p": 1,\n}', "Line 2 has a trailing comma"),
    ("a.json", '{"name": "a // b",\n"top_k": 3 // few\n}', "Line 2 has a comment"),
    ("a.json", '{"top_k":\xa03}', "no-break space"),
    ("a.json", '```json\n{"top_k": 3}\n```', "Markdown fence"),
    ("a.txt", "```\ntop_k(3)\n```", "Markdown fence"),
    ("a.txt", "# mine\ntop_k(3)", "Line 1 has a comment"),
    ("a.json", json.dumps(lm_studio(structured={"type": "json"})), "grammar rule"),
    ("a.gbnf", '# a list\nroot ::= "a: b"+', "GBNF grammar"),
    ("a.json", '[["a deep breath", 9], ["a whisper", 3]]', "list of phrases"),
    ("a.txt", "a deep breath\nfrom afar\n", "list of phrases"),
    ("a.json", "<!DOCTYPE html>\n<html>", "web page"),
    ("a.json", '{"type": "object", "properties": {}}', "JSON Schema"),
    ("a.gguf", "GGUF" + "\0" * 2**20, "model's weights"),
]


@pytest.mark.parametrize(("name", "text", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_a_refusal_names_the_cause(save, name, text, message):
    with pytest.raises(SamplerError, match=message):
        load(save(name, text))


@pytest.mark.parametrize("text", ["--temp 0.4", "min_p=0.05"])
def test_settings_in_place_of_a_path(text):
    with pytest.raises(SamplerError, match="settings, not a path"):
        load(text)


@pytest.mark.parametrize("text", ["--temp 0.4", "min_p=0.05", "FROM a\nPARAMETER top_k 3"])
def test_a_request_to_a_server_takes_no_form(text):
    with pytest.raises(SamplerError, match="samplers must be chain text"):
        Intake("top_k top_p min_p").chain_for({"samplers": text}, {}, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("llama-server --logit-bias 1+1 2-inf", "'2-inf' is left out"),
        ("llama-server --temp 0.6 top-k", "'top-k' is left out"),
        ("llama-server -m x.gguf--temp 0.6 --top-k 20", "Put a space before it"),
        ("llama-server --temp 0.6 --dry 0.8", "--dry-multiplier"),
        ("# llama-server \\\n --temp 1.5\nllama-server -m b", "line 3 has no sampling flag"),
    ],
)
def test_a_word_that_is_left_out_is_named(save, text, message):
    with pytest.warns(UserWarning, match=message):
        load(save("run.sh", text))


@pytest.mark.parametrize("line", ['SYSTEM "Be brief" # note', 'TEMPLATE """a\nb""" # note'])
def test_a_comment_after_a_quote_swallows_no_parameter(save, line):
    text = f'FROM x\n{line}\nPARAMETER temperature 0.2\nPARAMETER stop """<e>"""\n'
    with pytest.raises(SamplerError, match="comment after its closing quote"):
        load(save("Modelfile", text))
