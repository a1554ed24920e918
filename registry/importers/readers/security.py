"""Reads how a description says to log in, and suggests the credential that does so."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from registry.adapters.http.endpoint import header_key
from registry.importers.operations import Unusable
from registry.importers.schemas.conversion import References
from registry.importers.sources import as_flag, as_list, as_mapping, as_text
from registry.manifests.kinds.base import Document

_WORD = r"([A-Za-z][A-Za-z0-9-]{1,23})"
_QUOTED = rf"""["'`“‘]{_WORD} ?["'`”’]"""
_STAND_IN = r"(?:[<{\[$]|(?i:your[_-]|x{3}))"
# OpenAPI has no field for the word that goes before a key, so descriptions give it in their prose.
_PREFIX_IN_PROSE = [
    re.compile(rf"(?i:authorization): ?{_WORD} (?:{_STAND_IN}|[\w.-]*\d|[A-Z_]{{3}})"),
    re.compile(rf"""["'`“‘]{_WORD} {_STAND_IN}"""),
    re.compile(rf"(?i:prefix|prepend|preced)[^.]{{0,40}}?{_QUOTED}"),
    re.compile(rf"{_QUOTED},? (?i:prefix|followed by)"),
]
# These take a challenge or a signature, and not a fixed value.
_NOT_FIXED = ("digest", "negotiate", "ntlm", "hoba", "mutual", "oauth", "dpop", "vapid", "aws4-hmac-sha256")
_TYPES = {"basic": "basic", "bearer": "bearer", "oauth2": "bearer", "openidconnect": "bearer", "mutualtls": "mtls"}
# A description may list such headers among its schemes, though they only go with a login.
_BESIDE_A_LOGIN = re.compile(r"(?i)sudo|otp\b|csrf|xsrf|impersonat")


class Security:
    """The security schemes of an OpenAPI description."""

    def __init__(self, document: Document) -> None:
        schemes = document.get("securityDefinitions") or as_mapping(document.get("components")).get("securitySchemes")
        self._schemes: dict[str, Document] = {}
        for name, scheme in as_mapping(schemes).items():
            with suppress(Unusable):
                self._schemes[name] = as_mapping(References(document).follow(scheme))
        self._default = document.get("security")
        self._places = {
            _parameter_key(as_text(scheme.get("name")), as_text(scheme.get("in"))) for scheme in self._schemes.values()
        }

    def covers(self, name: str, place: str) -> bool:
        return _parameter_key(name, place) in self._places

    def credential(self, operations: Iterable[Document]) -> Document | None:
        """Suggest a credential for the scheme that most operations accept. A token in a header wins a tie."""
        requirements = (one for operation in operations for one in as_list(operation.get("security", self._default)))
        # OpenAPI 3.2 may name a scheme by a reference.
        uses = Counter(name.rpartition("/securitySchemes/")[2] for each in requirements for name in as_mapping(each))
        offered = {name: found for name, scheme in self._schemes.items() if (found := _credential(name, scheme))}

        def rank(name: str) -> tuple[bool, int, bool, bool]:
            config = offered[name]["config"]
            unfit = as_flag(self._schemes[name].get("deprecated")) or _BESIDE_A_LOGIN.search(config.get("name", ""))
            return bool(unfit), -uses[name], config.get("location") == "query", offered[name]["type"] == "basic"

        return offered[min(offered, key=rank)] if offered else None


def api_key_credential(name: str, place: str, scheme: str = "") -> Document:
    """Describe a key that is sent under this name. `scheme` is the word that goes before it, if any."""
    if (place, name.lower()) == ("header", "authorization") and scheme.lower() in ("bearer", "basic"):
        return {"type": scheme.lower(), "config": {}}
    prefix = {"prefix": f"{scheme} "} if scheme else {}
    return {"type": "api_key", "config": {"location": place, "name": name, **prefix}}


def _parameter_key(name: str, place: str) -> tuple[str, str]:
    return place, header_key(name) if place == "header" else name


def _credential(label: str, scheme: Document) -> Document | None:
    if scheme.get("type") == "apiKey":
        name, place = as_text(scheme.get("name")), scheme.get("in")
        word = _word_before_key(label, name, as_text(scheme.get("description"))) if place == "header" else ""
        return api_key_credential(name, place, word) if place in ("header", "query") else None
    flow = scheme if scheme.get("flow") == "application" else as_mapping(scheme.get("flows")).get("clientCredentials")
    if token_url := as_text(as_mapping(flow).get("tokenUrl")):
        return {"type": "oauth2", "config": {"token_url": token_url}}
    kind = as_text(scheme.get("scheme") or scheme.get("type"))
    if kind.lower() in _TYPES:
        return {"type": _TYPES[kind.lower()], "config": {}}
    is_fixed = "scheme" in scheme and re.fullmatch(_WORD, kind) and kind.lower() not in _NOT_FIXED
    return api_key_credential("Authorization", "header", kind) if is_fixed else None


def _word_before_key(label: str, header: str, description: str) -> str:
    prose = " ".join(description[:2000].split())
    # For any other header, "the prefix sk" is about the key itself.
    if header.lower() != "authorization":
        return "Bearer" if re.search(rf"\bBearer {_STAND_IN}", prose) else ""
    if found := next(filter(None, (pattern.search(prose) for pattern in _PREFIX_IN_PROSE)), None):
        return found[1]
    denied = re.search(r"(?i)\b(without|no|not)\b[^.]{0,30}(bearer|prefix)", prose)
    return "Bearer" if re.search("(?i)bearer|jwt", f"{label} {prose}") and not denied else ""
