"""Reads a llama.cpp command line: bare flags, a whole command, or a script that holds one."""

import itertools
import re
from collections.abc import Iterator

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.dialects import Flattened, Source
from samplers_presets.forms import flags, shell

_PROGRAM = re.compile(r"(?i)llama-(?:server|cli|completion)\b|llamafile\b|llama\.cpp:")
_OLD_PROGRAM = re.compile(r"(?i)(?:^|[/\\])(?:main|server)(?:\.exe)?$")
_LONG_FLAG = re.compile(r"(?<![\w-])(?:--|[\u2013\u2014]-?)([A-Za-z][\w-]+)")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?:=|$)")
_VARIABLE = re.compile(r"\$[\w{(@*]|%[\w*]|![A-Za-z_]\w*!")
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)
_FREE_TEXT = {"p", "prompt", "sys", "system-prompt", "r", "reverse-prompt", "chat-template"}
_NEAR_MISSES = {
    "dry": "Did you mean --dry-multiplier?",
    "xtc": "Did you mean --xtc-probability?",
    "models-preset": "To read its .ini file, open that file itself.",
}
_MOST_WORD = 4096  # characters; `shlex` slows down with the square of a word's length


def read(source: Source) -> Flattened | None:
    text = source.text
    is_bare = _LONG_FLAG.match(text.lstrip()) or re.match(r"\s*-[a-z]{1,3} ", text)
    if _FENCE.search(text) or not (is_bare or _PROGRAM.search(text) or _has_sampling_flag(text)):
        return None
    rules = shell.shell_of(text, source.file_name)
    commands = shell.commands(text, rules)
    runs = [one for one in commands if any(map(_is_sampling_flag, one.words))]
    others = [one for one in commands if one not in runs and _PROGRAM.search(one.words[0])]
    runs = runs or [one for one in commands if _PROGRAM.search(one.words[0]) or is_bare]
    if not runs:
        return None
    if source.choice is None and all(run.words == runs[0].words for run in runs):
        runs = runs[:1]
    words = source.choose(_by_line(runs), "commands, at the lines")

    # What precedes the program, such as `docker run -l x`, has flags of its own.
    first = next((at for at, word in enumerate(words) if _is_sampling_flag(word)), len(words))
    start = next((at for at, word in enumerate(words[:first]) if _PROGRAM.search(word)), None)
    warnings = []
    if others and first < len(words):
        warnings.append(
            f"The command at line {others[0].line} has no sampling flag, and is not read."
        )
    if start is None and not (_flag_in(words[0]) or _OLD_PROGRAM.search(words[0])):
        warnings.append(f"The flags of {quote(words[0])} are read as llama.cpp's.")
    flat = flags.flatten(list(_pairs(words[start or 0 :], rules, warnings)))
    if "LLAMA_ARG_TOP_K" in text and "top_k" not in flat.settings:
        warnings.append("The variable LLAMA_ARG_TOP_K is not read. Write --top-k instead.")
    return flat._replace(warnings=[*warnings, *flat.warnings])


def _by_line(runs: list[shell.Command]) -> dict[str, list[str]]:
    """Name each command by its line. The second one on line 7 is 7.2."""
    return {
        f"{line}.{count}" if count > 1 else str(line): run.words
        for line, together in itertools.groupby(runs, lambda run: run.line)
        for count, run in enumerate(together, 1)
    }


def _has_sampling_flag(text: str) -> bool:
    return any(flags.is_sampling(flags.name_of(name)) for name in _LONG_FLAG.findall(text))


def _is_sampling_flag(word: str) -> bool:
    """Return whether a word starts with a long flag. Short ones, such as -j, are too common."""
    match = _LONG_FLAG.match(word.lstrip("\"'\u00a0"))
    return match is not None and flags.is_sampling(flags.name_of(match[1]))


def _flag_in(word: str) -> str | None:
    """Return the flag that a word is. A list in PowerShell or Python quotes its flags."""
    match = _FLAG.match(word.rstrip(",").strip("\"'"))
    return match and match[0].removesuffix("=")


def _pairs(words: list[str], rules: shell.Shell, warnings: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag with its value. Doubts about other words are added to `warnings`."""
    rest, last = words[::-1], ""
    while rest:
        word = rest.pop()
        _refuse_typography(word)
        flag = _flag_in(word)
        if flag is None:
            if word is not words[0] and (_VARIABLE.search(word) or _has_sampling_flag(word)):
                warnings.append(f"Any flags in {quote(word)} are left out: nothing is expanded.")
            elif last and re.match(r"""[\w'"]""", word) and not re.match(r"\d*>", word):
                warnings.append(f"{quote(word)} is left out, since {last} takes only one value.")
            continue
        name = flags.name_of(flag)
        last = flag if flags.is_sampling(name) else ""
        if name in _NEAR_MISSES:
            warnings.append(f"{flag} is left out. {_NEAR_MISSES[name]}")
        if name in flags.SWITCHES:
            yield flag, word.partition("=")[2] or "true"
            continue
        if "=" in word:
            value = word.partition("=")[2]
        elif rest and (name in _FREE_TEXT or not _flag_in(rest[-1])):
            value = rest.pop()
        else:
            value = ""
        if name not in _FREE_TEXT:
            _refuse_typography(value)
            if re.search(r"\w--(temp|top-[kp]|min-p)$", value):
                warnings.append(f"The flag in {quote(value)} is left out. Put a space before it.")
        yield flag, _value(flag, value, rules) if flags.is_sampling(name) else value


def _value(flag: str, word: str, rules: shell.Shell) -> str:
    if not word or len(word) > _MOST_WORD:
        raise SamplerError(f"{quote(flag)} needs a value, of at most {_MOST_WORD} characters.")
    if word == "-":
        raise SamplerError(
            f"{quote(flag)} seems to be an item of a YAML list, as in a Compose file. "
            "Write the flags on one line."
        )
    if _VARIABLE.search(word) and not word.startswith("'"):
        raise SamplerError(
            f"The value of {quote(flag)} is the variable {quote(word)}, and a script is never "
            "run. Write the value in its place."
        )
    return shell.unquoted(re.sub(r"""(?<=["'\d]),$""", "", word), rules)


def _refuse_typography(word: str) -> None:
    """Refuse what a web page or a word processor puts in, since it would hide a flag."""
    if word.startswith(("'", '"')):
        return
    if re.search(r"[^\S \t\n]|[\u200b\ufeff]", word):
        raise SamplerError(f"{quote(word)} has a no-break or unusual space. Type a plain one.")
    if re.match("[\u2010-\u2015\u2212]", word):
        raise SamplerError(f"{quote(word)} starts with a typographic dash. Type plain hyphens.")
    if re.search("[\u2018\u2019\u201c\u201d]", word):
        raise SamplerError(f"{quote(word)} has a curly quote. Type a plain one.")
