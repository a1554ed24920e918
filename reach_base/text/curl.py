"""Reads the request that a `curl` command would make. It runs nothing and opens no file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from reach_base.exact_json import value_problems
from reach_base.problems import Problem, invalid, raise_if_any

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


MAX_LENGTH = 100_000

Pairs = list[tuple[str, str]]

_SHORT = {
    "X": "request",
    "H": "header",
    "d": "data",
    "F": "form",
    "u": "user",
    "b": "cookie",
    "G": "get",
    "I": "head",
    "T": "upload-file",
    "k": "insecure",
    "x": "proxy",
    "E": "cert",
    **dict.fromkeys("AeomwcD", "output"),
    **dict.fromkeys("sSLvifgONJ46#0", "silent"),
}
_DATA = {"data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json"}
# These say how to connect or log in, in ways that a request's description cannot carry over.
_UNUSED_VALUES = {"cookie", "proxy", "proxy-user", "cert", "key", "cacert", "resolve", "aws-sigv4"}
_UNUSED_FLAGS = {"insecure", "digest", "ntlm", "negotiate"}
_WITH_VALUE = {
    *(*_DATA, *_UNUSED_VALUES, "request", "header", "form", "form-string", "user", "oauth2-bearer", "url"),
    *("url-query", "upload-file", "output", "user-agent", "referer", "max-time", "connect-timeout", "write-out"),
    *("cookie-jar", "dump-header", "retry", "retry-delay", "max-redirs"),
}
_FLAGS = {
    *(*_UNUSED_FLAGS, "get", "head", "silent", "show-error", "location", "location-trusted", "verbose", "include"),
    *("fail", "fail-with-body", "globoff", "compressed", "remote-name", "no-buffer", "no-progress-meter", "basic"),
    *("progress-bar", "http1.0", "http1.1", "http2", "http3", "ipv4", "ipv6", "tlsv1.2", "tlsv1.3", "path-as-is"),
}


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
    """Guess the shell that the command was written for. Return the text to split, and that shell's pattern."""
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


@dataclass(repr=False)
class CurlRequest:
    method: str = ""
    origin: str = ""
    path: str = ""
    query: Pairs = field(default_factory=list)
    headers: Pairs = field(default_factory=list)
    body: str | None = None
    # The fields of a multipart body. A file's value is None.
    parts: list[tuple[str, str | None]] = field(default_factory=list)
    # `name:password`
    user: str | None = None
    # Whether its body or some headers are in a file.
    names_file: bool = False
    # The long names of options that matter and were left out.
    unused: list[str] = field(default_factory=list)


def parse_curl(command: str) -> CurlRequest:
    """Read a command. Raises `InvalidInput`, whose message holds no value from the command."""
    if len(command) > MAX_LENGTH:
        raise invalid(f"is longer than {MAX_LENGTH:,} characters")
    words = split_words(re.sub(r"\A[\s\ufeff]*(\$|(PS |[A-Z]:\\)[^>\n]*>|>) *", "", command.lstrip("\ufeff")))
    raise_if_any(Problem("", problem.message) for problem in value_problems(words))
    if not words or words[0].lower() not in ("curl", "curl.exe"):
        raise invalid("must start with curl; in a browser, choose “Copy as cURL”")
    options = list(_options(words[1:]))
    given = dict(options)
    request = CurlRequest(user=given.get("user"), unused=sorted(given.keys() & (_UNUSED_VALUES | _UNUSED_FLAGS)))
    _read_url(request, [value for name, value in options if name == "url"])
    for name, value in options:
        _read_option(request, name, value)
    if "json" in given:
        request.headers.append(("Content-Type", "application/json"))
    if "get" in given:
        request.query += parse_qsl(request.body or "", keep_blank_values=True)
        request.body = None
    sends = request.parts or (given.keys() & _DATA and "get" not in given)
    implied = "HEAD" if "head" in given else "PUT" if "upload-file" in given else "POST" if sends else "GET"
    request.method = given.get("request", implied).upper()
    return request


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)

    def value_of(option: str) -> str:
        if (value := next(rest, None)) is None:
            raise invalid(f"ends before the value of {option}")
        return value

    for word in rest:
        if word.startswith("--"):
            name, equals, attached = word[2:].partition("=")
            if name not in _WITH_VALUE | _FLAGS:
                shown = f" --{name}" if re.fullmatch("[a-z.-]{1,30}", name) else ""
                raise invalid(f"has an option{shown} that is not understood; remove it")
            yield name, attached if equals or name in _FLAGS else value_of(word)
        elif word.startswith("-"):
            for at, letter in enumerate(word[1:], 2):
                if letter not in _SHORT:
                    raise invalid(f"has an option -{letter} that is not understood; remove it")
                if _SHORT[letter] in _WITH_VALUE:
                    yield _SHORT[letter], word[at:] or value_of(f"-{letter}")
                    break
                yield _SHORT[letter], ""
        else:
            yield "url", word


def _read_url(request: CurlRequest, urls: list[str]) -> None:
    if len(urls) != 1:
        raise invalid("must have exactly one URL; check its quotes" if urls else "has no URL")
    try:
        parts = urlsplit(urls[0] if re.match(r"\w+://", urls[0]) else f"http://{urls[0]}")
        _ = parts.port
    except ValueError:
        raise invalid("has a URL that cannot be read") from None
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", parts.hostname or ""):
        raise invalid("must have an http or https URL with a real host, not a variable")
    request.origin, request.path = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.path or "/"
    request.query = parse_qsl(parts.query, keep_blank_values=True)
    if parts.username and request.user is None:
        request.user = f"{unquote(parts.username)}:{unquote(parts.password or '')}"


def _read_option(request: CurlRequest, name: str, value: str) -> None:
    in_file = value.startswith("@") and name in {"header", *_DATA} - {"data-raw"}
    if in_file or name == "upload-file":
        request.names_file = True
    elif name == "header":
        header, _, text = value.partition(":")
        if text.strip():
            request.headers.append((header.strip(), text.strip()))
    elif name == "oauth2-bearer":
        request.headers.append(("Authorization", f"Bearer {value}"))
    elif name in ("form", "form-string"):
        part, _, text = value.partition("=")
        request.parts.append((part, None if name == "form" and text.startswith(("@", "<")) else text.strip('"')))
    elif name == "url-query":
        request.query += parse_qsl(_encoded(request, value), keep_blank_values=True)
    elif name in _DATA:
        piece = _encoded(request, value) if name == "data-urlencode" else value
        request.body = piece if request.body is None else request.body + "&" * (name != "json") + piece


def _encoded(request: CurlRequest, value: str) -> str:
    name, equals, text = value.partition("=")
    if not equals and "@" in value:
        request.names_file = True
        return f"{value.partition('@')[0]}="
    return f"{name}={quote(text, safe='')}".lstrip("=") if equals else quote(value, safe="")
