"""Respells a pattern for other programs. Python forgives much that JavaScript's `u` mode, which Ajv uses, refuses."""

import re

_TOKEN = re.compile(
    r"\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\.?|\[\^?\]?(?:\\.|[^\]\\])*\]|\{[0-9]*,[0-9]*\}|\{[0-9]+\}"
    r"|\(\?P?<[A-Za-z_]\w*>|\(\?<?[:=!]|\(\?|.",
    re.DOTALL,
)
_IN_CLASS = re.compile(r"\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\.|.", re.DOTALL)
_SYNTAX = "^$\\.*+?()[]{}|/"
_SETS = {f"\\{letter}" for letter in "dDsSwW"}
_CONTROLS = {f"\\{letter}" for letter in "fnrtvb"}
_ANCHORS = {"^": "^", "$": "$", r"\A": "^", r"\Z": "$", r"\z": "$", r"\b": r"\b", r"\B": r"\B"}
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_REPEAT = re.compile(r"[*+?]|\{[0-9]*,[0-9]*\}|\{[0-9]+\}")


class _Unportable(Exception):
    pass


def portable_pattern(pattern: str) -> str | None:
    """The same pattern as every client reads it, or None if there is none, as for `\\p{L}` or `(?i)`."""
    try:
        return "".join(_respelt(_TOKEN.findall(pattern)))
    except _Unportable:
        return None


def _respelt(tokens: list[str]) -> list[str]:
    written, groups = [], []
    # What the last token was: an `atom`, which may be repeated; a `repeat`, which may be made lazy; or neither.
    last = ""
    for token in tokens:
        if _REPEAT.fullmatch(token):
            if last != "atom" and (last, token) != ("repeat", "?"):
                raise _Unportable
            last, token = "repeat" if last == "atom" else "", token.replace("{,", "{0,")
        elif token[0] == "(":
            if token == "(?":
                raise _Unportable
            groups.append(token)
            last, token = "", "(" if token.endswith(">") else token
        elif token == ")":
            last = "atom" if groups and groups.pop() not in _LOOKAROUNDS else ""
        elif token in _ANCHORS or token == "|":
            last, token = "", _ANCHORS.get(token, token)
        else:
            last, token = "atom", _atom(token)
        written.append(token)
    return written


def _atom(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        return _class(token)
    return f"\\{token}" if token in "[]{}" else _character(token, _SYNTAX)


def _character(token: str, escapable: str) -> str:
    """Spell a character or an escape. Only a character that has a meaning may keep its backslash."""
    if token[0] != "\\" or len(token) > 2 or token in _SETS | _CONTROLS:
        return token
    if len(token) == 1 or (token.isascii() and token[1].isalnum()):
        raise _Unportable
    return token if token[1] in escapable else token[1]


def _class(token: str) -> str:
    start = "[^" if token.startswith("[^") else "["
    if "[:" in token[1:]:
        raise _Unportable
    members = _IN_CLASS.findall(token[len(start) : -1])
    written = [r"\]" if member == "]" else _character(member, f"{_SYNTAX}-") for member in members]
    for at in range(1, len(members) - 1):
        # Python reads the hyphen in `[\w-.]` as itself.
        if members[at] == "-" and _SETS & {members[at - 1], members[at + 1]}:
            written[at] = r"\-"
    return f"{start}{''.join(written)}]"
