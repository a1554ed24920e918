"""Splits a pasted command into words, as a POSIX shell, PowerShell or cmd.exe would. Nothing is expanded or run."""

import re

from reach_base.problems import invalid

# `shlex` knows neither $'...', which browsers write, nor Windows.
_POSIX = re.compile(
    r"""(?P<gap>\s+)|(?P<joint>\\[ \t]*\n)|\$'(?P<ansi>(?:[^'\\]|\\.)*+)'|'(?P<single>[^']*+)'"""
    r"""|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)|(?P<bare>[^'"])""",
    re.DOTALL,
)
_POWERSHELL = re.compile(
    r"""(?P<gap>\s+)|(?P<joint>`[ \t]*\n)|'(?P<twice>(?:[^']|'')*+)'|"(?P<ticked>(?:[^"`]|`.|"")*+)"|(?P<bare>[^'"])""",
    re.DOTALL,
)
_WINDOWS = re.compile(
    r"""(?P<gap>\s+)|"(?P<argv>(?:[^"\\]|(?:\\\\)*+\\"|\\++|"")*+)"|\\(?P<escaped>")|(?P<bare>[^"])""", re.DOTALL
)
_CARET = re.compile(r'"[^"]*+"|\^\n(\n?)|\^(.)')
_ANSI = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|[0-7]{1,3}|.)", re.DOTALL)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_NEXT_COMMAND = "|;&>#"


def split_words(command: str) -> list[str]:
    """The words of the first command. Raises `InvalidInput`, which quotes none of it."""
    text, pieces = _dialect(command.replace("\r\n", "\n").strip())
    words: list[str] = []
    at, in_word = 0, False
    while at < len(text):
        if not (piece := pieces.match(text, at)):
            raise invalid("has a quote that is never closed")
        kind, at = piece.lastgroup or "", piece.end()
        if kind == "bare" and piece[0] in _NEXT_COMMAND and (not in_word or piece[0] in "|;"):
            break
        if kind == "gap":
            in_word = False
        elif kind != "joint":
            if not in_word:
                words.append("")
            words[-1] += _unquoted(kind, piece[kind])
            in_word = True
    return words


def _dialect(text: str) -> tuple[str, re.Pattern[str]]:
    if re.search(r"\s`[ \t]*\n", text):
        return text, _POWERSHELL
    if not re.search(r"\s\$?'", re.sub(r'"[^"]*"', "", text)) and re.search(r'\s\^["\n]|[{\[]""\w', text):
        return _CARET.sub(lambda match: match[0] if match[0][0] == '"' else match[1] or match[2] or "", text), _WINDOWS
    return text, _POSIX


def _unquoted(kind: str, text: str) -> str:
    match kind:
        case "ansi":
            # An escape may be half of a surrogate pair.
            return _ANSI.sub(_ansi_character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case "double":
            return re.sub(r'\\(?:\n|([\\"$`]))', r"\1", text)
        case "twice":
            return text.replace("''", "'")
        case "ticked":
            return re.sub(r'`(.)|"(")', r"\1\2", text)
        case "argv":
            return re.sub(r'(\\++)("|\Z)?|""', _argv_escape, text)
    return text


def _ansi_character(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "xu" and code[1:]:
        return chr(int(code[1:], 16))
    return chr(int(code, 8)) if code[0] in "01234567" else _CONTROLS.get(code, code)


def _argv_escape(escape: re.Match[str]) -> str:
    """Backslashes are literal, except before a quote."""
    if escape[1] is None:
        return '"'
    return escape[1] if escape[2] is None else "\\" * (len(escape[1]) // 2) + escape[2]
