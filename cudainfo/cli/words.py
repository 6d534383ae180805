"""Splits a line typed at the cuda-gdb prompt.

gdb's own splitting and shlex both eat backslashes and the quotes inside a filter. Here an option's value is
the raw text up to the next option, less one pair of quotes around the whole of it.
"""

from __future__ import annotations

import re

from cudainfo.cli.declared import COMMANDS, all_options, is_flag, takes_value
from cudainfo.cli.options import PLACE, VIEW
from cudainfo.errors import UsageError
from cudainfo.pages import PAGES
from filter_lang import FilterError
from filter_lang.errors import closest
from filter_lang.parser import parse
from filter_lang.tokens import STRING

_QUOTED_OR_FLAG = re.compile(rf"{STRING}|(?<!\S)(?P<flag>--[a-zA-Z][\w-]*)(?:=|(?!\S))")
_ONE_WORD_FLAGS = frozenset(option.flag for option in (*VIEW, *PLACE) if option.value in ("N", "ID", "FORMAT"))
_CLOSERS = {"'": "'", '"': '"', "‘": "’", "“": "”"}


def split_at_flags(line: str) -> list[tuple[str, str]]:
    """Pairs of an option and the raw text after it. The first pair has no option."""
    pairs = []
    flag, start = "", 0
    for match in _QUOTED_OR_FLAG.finditer(line):
        so_far = line[start : match.start()]
        in_bare_filter = flag in ("--filter", "--eval") and _unwrapped(so_far.strip()) is None
        # In a filter, two minus signs are arithmetic, unless they look like a misspelt option.
        if match["flag"] and (not in_bare_filter or _is_like_flag(match["flag"])):
            pairs.append((flag, so_far))
            flag, start = match["flag"], match.end()
    return [*pairs, (flag, line[start:])]


def _is_like_flag(word: str) -> bool:
    # Options are in lower case, so --SM is the column and no misspelt --sum.
    if word.isupper():
        return is_flag(word.lower())
    return is_flag(word) or closest(word, {"--help", *(option.flag for option in all_options())}) is not None


def split(line: str) -> list[str]:
    if re.search(r"\s\|\s*(head|tail|grep|less|more|wc|sort|jq|tee)\b", re.sub(STRING, "", line)):
        raise UsageError("cuda-gdb's prompt is no shell", "write `pipe cudainfo ... | COMMAND` to pipe a page")
    # After an option, the command would pass for part of its value.
    if line.lstrip().startswith("--") and (last := line.split()[-1]) in COMMANDS:
        line = f"{last} {line.rstrip().removesuffix(last)}"
    words: list[str] = []
    for flag, raw in split_at_flags(line):
        text = raw.strip()
        if flag in _ONE_WORD_FLAGS and text and words and words[0] in COMMANDS and COMMANDS[words[0]].all_operands:
            value, *expressions = text.split()
            words += [f"{flag}={value}", *expressions]
        elif text and takes_value(flag, words):
            words.append(f"{flag}={_value(flag, text)}")
        else:
            name = "".join([*words, *text.split()][:1])
            # Elsewhere, quotes may be part of a C expression.
            takes_quotes = name in ("bookmark", "tui", "focus", "summary", "doctor", "break", *PAGES)
            quoted = (_unwrapped(word) or word for word in re.findall(rf"{STRING}|\S+", text))
            words += filter(None, (flag, *(quoted if takes_quotes else text.split())))
    return words


def _unwrapped(text: str) -> str | None:
    if len(text) < 2 or _CLOSERS.get(text[0]) != text[-1]:
        return None
    return text[1:-1].replace('\\"', '"') if text[0] == '"' else text[1:-1]


def _value(flag: str, text: str) -> str:
    inner = _unwrapped(text)
    if inner is None:
        return text.replace("\\ ", " ") if flag == "--core" else text
    if re.fullmatch(STRING, text):
        return inner
    # The first quote closes early: either 'a' == Name || Name == 'b', or quotes nested as in 'Name == 'b''.
    return inner if flag == "--filter" and not _parses(text) else text


def _parses(text: str) -> bool:
    try:
        parse(text)
    except FilterError:
        return False
    return True
