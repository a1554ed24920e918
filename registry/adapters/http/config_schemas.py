"""The JSON schemas of an HTTP service, an endpoint and each type of credential."""

from typing import Any

from reach_base.schemas import object_schema
from registry.adapters import jump_hosts
from registry.adapters.fields import (
    CA_CERT,
    FIXED_HEADERS,
    PROXY,
    SCALAR,
    USER_NAME,
    choice,
    integer,
    switch,
    table,
    text,
)

SERVICE = object_schema(
    {
        "base_url": text("Base URL", "What every path is added to, such as https://crm.example/api."),
        "headers": FIXED_HEADERS,
        "ca_cert": CA_CERT,
        "proxy": PROXY,
        **jump_hosts.SETTINGS,
    },
    "base_url",
)


def service_schema(title: str, description: str, /, *required: str, **more: dict[str, Any]) -> dict[str, Any]:
    """Build the service schema of a protocol over HTTP, with its own wording for `base_url` and more fields."""
    return object_schema(SERVICE["properties"] | {"base_url": text(title, description), **more}, "base_url", *required)


_PLACEMENT = object_schema(
    {
        "in": choice(
            "Place",
            "Where the value goes. A body field, a file and the whole body are three different places.",
            *("path", "query", "header", "body", "file", "whole_body"),
        ),
        "name": text("Name at the service", "What the service calls it, if not the parameter's own name."),
        "explode": switch(
            "Repeat for lists",
            "Send a list as zone=n&zone=s. When off, as n,s, which also fits a path or a header.",
            default=True,
        ),
        "delimiter": choice(
            "Delimiter",
            "What joins a list that is not repeated, in a query or form.",
            *("comma", "space", "pipe", "tab"),
            default="comma",
        ),
        "style": choice(
            "Style for objects",
            "In a query or form, send an object as filter[zone]=n (brackets) or as JSON text.",
            *("plain", "brackets", "json"),
            default="plain",
        ),
    },
    "in",
)

DEFAULT_MAX_PAGES = 10

_PAGES = object_schema(
    {
        "by": choice("Follow by", "How the service leads to its next page.", "link", "cursor", "page", "offset"),
        "items": text("List's field", "Where a reply has the list, such as data.rows. Left out, it is the reply."),
        "next": text("Next page's field", "Where a reply has the next cursor, or the link if no Link header does."),
        "more": text("More pages' field", "Where a reply says whether more follow, such as has_more."),
        "param": text("Paging parameter", "What the service calls it, if not cursor, page or offset."),
        "in": choice("Parameter's place", "Where the paging parameter goes.", "query", "body", default="query"),
        "start": integer("First position", "Left out, pages count from 1 and offsets from 0.", minimum=0),
        "max_pages": integer(
            "Page limit",
            "The most pages to read. The reply says when it stopped early.",
            minimum=1,
            maximum=1000,
            default=DEFAULT_MAX_PAGES,
        ),
    },
    "by",
) | {"title": "Pages", "description": "Read a list over several pages, and join them."}

ENDPOINT = object_schema(
    {
        "method": choice(
            "Method",
            "GET and HEAD count as reads unless the capability says otherwise.",
            *("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"),
            default="GET",
        ),
        "path": text("Path", "Added to the base URL, with parameters in braces: /orders/{order_id}."),
        "params": table(
            "Parameter mapping",
            "Where parameters go. Any other goes to the query for GET, HEAD and DELETE, else to the body.",
            _PLACEMENT,
        ),
        "query": table("Fixed query values", "Sent with every request, beyond a caller's reach.", SCALAR),
        "headers": FIXED_HEADERS,
        "body_format": choice(
            "Body format",
            "How the body is encoded. Left out, it is multipart if a parameter is a file, else JSON.",
            *("json", "form", "multipart", "text", "binary"),
        ),
        "reply": choice(
            "Expected reply",
            "How a successful reply is read. Auto goes by its content type and takes HTML for an error.",
            *("auto", "json", "text", "binary"),
            default="auto",
        ),
        "pages": _PAGES,
    },
    "path",
)

_CERTIFICATE = text("Client certificate", "The PEM chain for mutual TLS, the client's own certificate first.")
_PREFIX = text("Prefix", "Put before the value, with its space if it needs one: 'token '.")
_ISSUER: dict[str, dict[str, Any]] = {
    "refused_when": text(
        "Refused when",
        "For a service that refuses a token without a 401: a condition on the reply, such as result.code == 1001.",
    ),
    "params": table("Extra parameters", "Sent with each request for a token, such as audience.", SCALAR),
    "ca_cert": text("Private CA", "PEM certificates to trust at this URL, in place of the system's."),
    "proxy": text("Outbound proxy", "An HTTP proxy for this URL. Left out, it is the service's."),
    "timeout_ms": integer(
        "Timeout",
        "For one request for a token, whatever the timeout of the call that needs it.",
        minimum=100,
        maximum=60_000,
        default=10_000,
    ),
}


def _credential(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return object_schema(properties | {"certificate": _CERTIFICATE}, *required)


CREDENTIALS = {
    "api_key": _credential(
        {
            "location": choice("Place", "Where the key is sent.", "header", "query", default="header"),
            "name": text("Name", "The header or query name, such as X-API-Key."),
            "prefix": _PREFIX,
        },
        "name",
    ),
    "bearer": _credential({}),
    "basic": _credential({"username": USER_NAME}, "username"),
    "oauth2": _credential(
        {
            "token_url": text("Token URL", "The authorization server's token endpoint."),
            "client_id": text("Client id", "The secret is this client's secret."),
            "grant_type": choice(
                "Grant",
                "The refresh grant also needs a first refresh token.",
                *("client_credentials", "refresh_token"),
                default="client_credentials",
            ),
            "scope": text("Scope", "Scopes to ask for, separated by spaces."),
            "client_auth": choice(
                "Client authentication",
                "The raw form does not percent-encode the id and secret. A public client uses none.",
                *("client_secret_basic", "client_secret_basic_raw", "client_secret_post", "none"),
                default="client_secret_basic",
            ),
            **_ISSUER,
        },
        *("token_url", "client_id"),
    ),
    "ticket": _credential(
        {
            "login_url": text("Login URL", "Where the secret is posted to get a ticket."),
            "header": text("Header", "The header that carries the ticket, such as X-Ticket."),
            "query": text("Query name", "In place of a header: the ticket's name in the query, such as access_token."),
            "prefix": _PREFIX,
            "secret_field": text("Secret's field", "What the login request calls the secret.", default="secret"),
            "body_format": choice("Body format", "Of the login request.", "json", "form", default="json"),
            "ticket_field": text("Ticket's field", "Where the reply has it, such as data.ticket.", default="ticket"),
            "expires_field": text("Lifetime's field", "Where the reply has its life in seconds.", default="expires_in"),
            **_ISSUER,
        },
        "login_url",
    ),
    "cookie": _credential(
        {
            "login_url": text("Login URL", "Where the login form is posted, on the service's own origin."),
            "check_url": text("Check URL", "A small page that turns away anyone who is not logged in."),
            "username": USER_NAME,
            "form_url": text("Form URL", "The page that gives out the first CSRF token, if not the login URL."),
            "username_field": text("User name's field", "What the form calls the user name.", default="username"),
            "secret_field": text("Password's field", "What the form calls the password.", default="password"),
            "csrf_field": text("CSRF field", "The form's hidden field with the token.", default="csrfmiddlewaretoken"),
            "csrf_cookie": text("CSRF cookie", "The cookie with the token, if the site sets one.", default="csrftoken"),
            "csrf_header": text("CSRF header", "Carries the token on each call.", default="X-CSRFToken"),
            "body_format": choice("Body format", "Of the login request.", "form", "json", default="form"),
            "refused_when": _ISSUER["refused_when"],
            "params": _ISSUER["params"] | {"description": "More fields for the login form."},
            "timeout_ms": _ISSUER["timeout_ms"] | {"description": "For a whole login, whatever the call's timeout."},
        },
        *("login_url", "check_url", "username"),
    ),
    "hmac": _credential(
        {
            "algorithm": choice(
                "Algorithm", "Also of the body's digest.", "sha256", "sha512", "sha1", default="sha256"
            ),
            "encoding": choice("Encoding", "Of the signature and the body's digest.", "hex", "base64", default="hex"),
            "string_to_sign": text(
                "String to sign",
                "Text with any of {method}, {path}, {timestamp}, {nonce}, {body_digest}, {body} and {key_id}.",
                default="{method}\n{path}\n{timestamp}\n{nonce}\n{body_digest}",
            ),
            "timestamp_unit": choice("Timestamp unit", "Since 1970.", "seconds", "milliseconds", default="seconds"),
            "signature_header": text("Signature header", "Carries the signature.", default="X-Signature"),
            "prefix": _PREFIX,
            "timestamp_header": text("Timestamp header", "Carries the time of signing.", default="X-Timestamp"),
            "nonce_header": text("Nonce header", "Carries a random value, new for each request.", default="X-Nonce"),
            "key_id": text("Key id", "Tells the service which key signed."),
            "key_id_header": text("Key id header", "Carries the key id, if there is one.", default="X-Key-Id"),
        }
    ),
    "mtls": _credential({}, "certificate"),
}

_DEFAULTS = {
    name: {field: rule["default"] for field, rule in schema["properties"].items() if "default" in rule}
    for name, schema in CREDENTIALS.items()
}


def with_defaults(type_: str, config: Any) -> dict[str, Any]:
    # A protocol that rides on HTTP may have types of its own.
    return {**_DEFAULTS.get(type_, {}), **config}
