"""Preset files as people save them, and files that must be refused."""

import time

import pytest

from samplers import Chain, SamplerError, load, parse

pytestmark = pytest.mark.filterwarnings("error")

CHAIN = "temperature(0.7) | top_k(40) | eta(0.0003)"
SPELLINGS = [
    ("a.json", '{\n"do_sample": true,\n"temperature": 0.7,\n"top_k": 40,\n"eta_cutoff": 3e-4\n}\n'),
    (
        "a",
        ' {"Do_Sample": "True", "TEMP": "0.7", "top_k": 40.0, "eta_cutoff": "3E-4", "top_p": null}',
    ),
    ("a.yaml", "# café\ntemperature: 0.7\ntop_k: 40\ntop_k: 40\neta_cutoff: 3\n"),
    ("a.YML", "---\ntemp: 7e-1\ntop_k: 040\neta_cutoff: '3'\ndo_sample: yes\ntop_p:\nmin_p: ~\n"),
    ("a.yaml", "{temp: .7, top_k: !!int '40', eta_cutoff: 3, temperature_last: off}"),
    ("a.yaml", "extensions: &base {top_k: 40, temp: 2}\n<<: *base\ntemp: 0.7\neta_cutoff: 3"),
    ("a.txt", "temperature(0.7)\n| top_k(40)\n| eta(3e-4)\n"),
]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(("name", "text"), SPELLINGS)
def test_every_spelling_gives_one_chain(save, name, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"):
        for line_end in ("\n", "\r\n", "\r"):
            assert load(save(name, text.replace("\n", line_end).encode(encoding))) == parse(CHAIN)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_line_endings_change_neither_strings_nor_line_numbers(save, line_end):
    text = '{"dry_multiplier": 1, "dry_sequence_breakers": ["\n"]}'.replace("\n", line_end)
    assert load(save("a.json", text)) == parse(r'dry(1, breakers=["\n"])')
    with pytest.raises(SamplerError, match="line 3"):
        load(save("a.json", '{\n"top_k":\n}'.replace("\n", line_end)))


def test_a_null_in_braces_is_no_decimal_comma(save):
    assert load(save("a.yaml", "logit_bias: {15: -1,5: null}")) == parse("logit_bias({15: -1})")


def test_a_second_byte_order_mark(save):
    assert load(save("a.json", '\ufeff\ufeff{"top_k": 4}')) == parse("top_k(4)")


def test_words_in_yaml_stay_words(save):
    path = save("a.yaml", "banned_strings: [no, on, 1:30, 2020-01-01, '7']\nlogit_bias: {7: 1}")
    expected = "logit_bias({7: 1}) | ban_text(['no', 'on', '1:30', '2020-01-01', '7'])"
    assert load(str(path)) == parse(expected)


@pytest.mark.parametrize(("name", "text"), [("a.yaml", "{}\n"), ("a.txt", "\n")])
def test_the_empty_chain(save, name, text):
    assert load(save(name, text)) == Chain()


def test_a_warning_names_the_file_and_points_at_the_caller(save):
    with pytest.warns(UserWarning, match=r"a\.json: Left out 'top_a'") as caught:
        assert load(save("a.json", '{"top_a": 0.5}'), dialect="vllm") == Chain()
    assert caught[0].filename == __file__


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)
)
ALIAS_TOWER = "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(100))
REFUSED = [
    ("a.json", '{"top_k": 1,\n"top_p" 1}', "JSON at line 2"),
    ("a.json", "", "is empty"),
    ("a.yaml", "\n", "file is empty"),
    ("a.json", '{"top_k": 1,\n"top_p": 0,9}', "line 2.*'top_p' with a decimal point"),
    ("a.json", '{"top_k": 1, "top_k": 2}', "'top_k' is given twice"),
    ("a.json", '{"temp": 1, "Temperature": 2}', "'Temperature' and 'temp'"),
    ("a.json", '{"top_k": ' + "9" * 5000 + "}", "'top_k' must be"),
    ("a.json", "[1]", "Expected a mapping"),
    ("a.json", "[" * 500_000, "nested more than 64 deep at line 1"),
    ("a.json", b'{\n"name": "caf\xe9"}', "line 2. Save the file as UTF-8"),
    ("a.yaml", "top_k: 1\ntop_p: 1: 2\n", "YAML at line 2"),
    ("a.yaml", "top_k: 1\ntop_p: \x01", "line 2: a control character"),
    ("a.yaml", "top_p: 0,9", "'top_p'.*decimal point"),
    ("a.yaml", "{top_p: 0,9}", "line 1: write 'top_p' with a decimal point"),
    ("a.yaml", "logit_bias: {15: -1,5}", "write '15' with a decimal point"),
    ("a.txt", "# mine\nmin_p(0.1)", "Malformed text at line 1"),
    ("a.yaml", "top_k: 1:30", "'top_k' must be"),
    ("a.yaml", "top_k: 1\ntop_k: 2", "given twice"),
    ("a.yaml", "top_k: 1\n---\ntop_k: 2", "one YAML document"),
    ("a.yaml", "top_k: !!python/object/apply:builtins.int [1]", "line 1: the tag"),
    ("a.yaml", "[1]: 2", "used as a key"),
    ("a.yaml", "a: &a [*a]", "anchor 'a'"),
    ("a.yaml", ALIAS_BOMB, "aliases expand"),
    ("a.yaml", ALIAS_TOWER, "nested more than 64"),
    ("a.yaml", "a: " + "[" * 500_000, "64 deep at line 1|line 1: .*nesting"),
    ("a.yaml", "- " * 200_000, "more than 64 deep"),
    ("a.txt", "top_k(1)\n| top_p(", "Malformed text at line 2"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_a_refusal_is_quick_and_names_the_file(save, name, content, message):
    path, start = save(name, content), time.process_time()
    with pytest.raises(SamplerError, match=message) as refusal:
        load(path)
    assert time.process_time() - start < 2
    assert str(refusal.value).startswith(f"{path}: ")


@pytest.mark.parametrize("path", ["absent.json", ".", "", "a\0b", None, 0])
def test_what_is_not_a_file_is_refused(path):
    with pytest.raises(SamplerError):
        load(path)
