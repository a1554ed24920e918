"""Reads the request that a `curl` command would make. It runs nothing and opens no file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from reach_base.exact_json import value_problems
from reach_base.problems import Problem, invalid, raise_if_any
from reach_base.shell_words import split_words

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
    """Raises `InvalidInput`, whose message holds no value from the command."""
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
