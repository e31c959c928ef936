"""Splits a script for sh, cmd or PowerShell into commands and words, without expanding anything.

`shlex` only unquotes single words here: by itself it forgets where a command ends, and takes a #
inside a word for a comment.
"""

import re
import shlex
from typing import NamedTuple

from samplers import SamplerError
from samplers.toolkit import quote


class Shell(NamedTuple):
    """The lexical rules of one shell."""

    escape: str  # before a line break, it continues the line
    quoted: str  # a pattern
    comment: str  # a pattern


SH = Shell("\\", r""""(?:[^"\\]|\\[\s\S])*"|\$'(?:[^'\\]|\\.)*'|'[^']*'""", "#.*")
CMD = Shell("^", r""""[^"\n]*"|'[^'\s]*'|'""", r"(?:#|::|@?(?i:rem)\b).*")
POWERSHELL = Shell("`", r""""(?:[^"`]|`[\s\S])*"|'[^']*'""", r"<#[\s\S]*?(?:#>|\Z)|#.*")
_POWERSHELL_ESCAPES = {"n": "\\n", "r": "\\r", "t": "\\t"}


class Command(NamedTuple):
    line: int
    words: list[str]  # as written, with their quotes


def shell_of(text: str, file_name: str) -> Shell:
    if file_name.endswith((".bat", ".cmd")) or re.search(r"[ \t]\^[ \t]*\n", text):
        return CMD
    if file_name.endswith(".ps1") or re.search(r"[ \t]`[ \t]*\n", text):
        return POWERSHELL
    # On one line, only a Windows path tells: its backslashes must not escape a quote.
    return CMD if re.search(r"(?i)\.exe\b", text) and "\\\n" not in text else SH


def commands(text: str, shell: Shell) -> list[Command]:
    """Return the commands. A line that starts with a flag goes on with the command before it."""
    escape = re.escape(shell.escape)
    # A ; inside a word stays there, since people leave `--samplers a;b` unquoted.
    tokens = re.compile(
        rf"[ \t]+|{escape}[ \t]*(?:\n|\Z)|{shell.comment}|(?P<end>[\n;&|()])"
        rf"|(?P<word>(?:{shell.quoted}|{escape}(?![ \t]*\n).|;(?=\w)|\$\([^()]*\)"
        rf"""|[^ \t\n"';&|(){escape}])+)|(?P<unclosed>.)"""
    )
    found: list[Command] = []
    line, has_ended = 1, True
    for token in tokens.finditer(text):
        if token["unclosed"]:
            raise SamplerError(f"The quote that opens at line {line} is never closed.")
        if word := token["word"]:
            if has_ended and not (found and word.lstrip("\"'").startswith("-")):
                found.append(Command(line, []))
            found[-1].words.append(word)
        has_ended = bool(token["end"]) or (has_ended and not word)
        line += token[0].count("\n")
    return found


def unquoted(word: str, shell: Shell) -> str:
    """Return the text that a word passes to the program. Control characters stay escaped."""
    if shell is SH and word.startswith("$'") and word.endswith("'"):
        return word[2:-1]
    if shell is POWERSHELL and word.startswith('"') and word.endswith('"'):
        return re.sub("`(.)", lambda match: _POWERSHELL_ESCAPES.get(match[1], match[1]), word[1:-1])
    if shell is CMD and word.startswith('"') and word.endswith('"'):
        return word[1:-1]
    lexer = shlex.shlex(word, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", shell.escape
    try:
        return " ".join(lexer)
    except ValueError:
        raise SamplerError(f"The quotes or escapes in {quote(word)} are unfinished.") from None
