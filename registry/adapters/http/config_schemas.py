"""The JSON schemas of an HTTP service, an endpoint and each type of credential."""

from typing import Any

from reach_base.schemas import object_schema
from registry.adapters import fields, jump_hosts

_SERVICE = {
    "base_url": fields.text("Base URL", "What every path is added to, such as https://crm.example/api."),
    "headers": fields.FIXED_HEADERS,
    "ca_cert": fields.CA_CERT,
    "proxy": fields.PROXY,
    **jump_hosts.SETTINGS,
}
SERVICE = object_schema(_SERVICE, "base_url")


def service_schema(title: str, description: str, /, *required: str, **more: dict[str, Any]) -> dict[str, Any]:
    """Build the service schema of a protocol over HTTP, with its own wording for `base_url` and more fields."""
    return object_schema(_SERVICE | {"base_url": fields.text(title, description), **more}, "base_url", *required)


_PLACEMENT = {
    "in": fields.choice(
        "Place",
        "Where the value goes. A body field, a file and the whole body are three different places.",
        *("path", "query", "header", "body", "file", "whole_body"),
    ),
    "name": fields.text("Name at the service", "What the service calls it, if not the parameter's own name."),
    "explode": fields.switch(
        "Repeat for lists",
        "Send a list as zone=n&zone=s. When off, as n,s, which also fits a path or a header.",
        default=True,
    ),
    "delimiter": fields.option(
        "Delimiter", "What joins a list that is not repeated, in a query or form.", "comma", "space", "pipe", "tab"
    ),
    "style": fields.option(
        "Style for objects",
        "In a query or form, send an object as filter[zone]=n (brackets) or as JSON text, whole or item by item.",
        *("plain", "brackets", "json", "json_items"),
    ),
}

DEFAULT_MAX_PAGES = 10

_ABOUT_PAGES = {"title": "Pages", "description": "Read a list over several pages, and join them."}
_PAGES = {
    "by": fields.choice("Follow by", "How the service leads to its next page.", "link", "cursor", "page", "offset"),
    "items": fields.text("List's field", "Where a reply has the list, such as data.rows. Left out, it is the reply."),
    "next": fields.text("Next page's field", "Where a reply has the next cursor, or the link if no Link header does."),
    "more": fields.text("More pages' field", "Where a reply says whether more follow, such as has_more."),
    "param": fields.text("Paging parameter", "What the service calls it, if not cursor, page or offset."),
    "in": fields.option("Parameter's place", "Where the paging parameter goes.", "query", "body"),
    "start": fields.integer("First position", "Left out, pages count from 1 and offsets from 0.", minimum=0),
    "size_param": fields.text("Page size parameter", "Such as limit. A caller who sets it gets only that one page."),
    "inferred": fields.switch(
        "Inferred",
        "For a rule that nobody has checked: what the replies show comes first, and no later page fails the call.",
    ),
    "max_pages": fields.positive(
        "Page limit",
        "The most pages to read. The reply says when it stopped early.",
        maximum=1000,
        default=DEFAULT_MAX_PAGES,
    ),
}

_ENDPOINT = {
    "method": fields.option(
        "Method",
        "GET, HEAD and QUERY count as reads unless the capability says otherwise.",
        *("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"),
    ),
    "path": fields.text("Path", "Added to the base URL, with parameters in braces: /orders/{order_id}."),
    "params": fields.table(
        "Parameter mapping",
        "Where parameters go. Any other goes to the query for GET, HEAD and DELETE, else to the body.",
        object_schema(_PLACEMENT, "in"),
    ),
    "query": fields.table("Fixed query values", "Sent with every request, beyond a caller's reach.", fields.SCALAR),
    "headers": fields.FIXED_HEADERS,
    "body_format": fields.choice(
        "Body format",
        "How the body is encoded. Left out, it is multipart if a parameter is a file, else JSON.",
        *("json", "form", "multipart", "json_or_multipart", "text", "binary"),
    ),
    "body_required": fields.switch(
        "Send an empty body", "When no field is given. Left out, POST, PUT, PATCH and QUERY send {} or an empty form."
    ),
    "file_types": fields.list_of(
        "File types", "What a binary body may be, such as image/png. The first is assumed.", {"type": "string"}
    ),
    "reply": fields.option(
        "Expected reply",
        "How a successful reply is read. Auto goes by its content type and takes HTML for an error.",
        *("auto", "json", "text", "binary"),
    ),
    "download_from": fields.text(
        "Download from",
        "For a reply that links to a file: the field with its URL, such as download_url. The result is that file.",
    ),
    "reply_headers": fields.list_of(
        "Reply headers to show",
        "Told to the caller beside Location and ETag, such as X-Request-Id.",
        {"type": "string", "minLength": 1, "maxLength": 100},
        maxItems=20,
    ),
    "pages": object_schema(_PAGES, "by") | _ABOUT_PAGES,
}
ENDPOINT = object_schema(_ENDPOINT, "path")

_CERTIFICATE = fields.text("Client certificate", "The PEM chain for mutual TLS, the client's own certificate first.")
_PREFIX = fields.text("Prefix", "Put before the value, with its space if it needs one: 'token '.")
_ISSUER: dict[str, dict[str, Any]] = {
    "refused_when": fields.text(
        "Refused when",
        "For a service that refuses a token without a 401: a condition on the reply, such as result.code == 1001.",
    ),
    "params": fields.table("Extra parameters", "Sent with each request for a token, such as audience.", fields.SCALAR),
    "ca_cert": fields.text("Private CA", "PEM certificates to trust at this URL, in place of the system's."),
    "proxy": fields.text("Outbound proxy", "An HTTP proxy for this URL. Left out, it is the service's."),
    "timeout_ms": fields.integer(
        "Timeout",
        "For one request for a token, whatever the timeout of the call that needs it.",
        minimum=100,
        maximum=60_000,
        default=10_000,
    ),
}


def _credential(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return object_schema(properties | {"certificate": _CERTIFICATE}, *required)


CREDENTIALS = {
    "api_key": _credential(
        "name",
        location=fields.option("Place", "Where the key is sent.", "header", "query"),
        name=fields.text("Name", "The header or query name, such as X-API-Key."),
        prefix=_PREFIX,
    ),
    "bearer": _credential(),
    "basic": _credential("username", username=fields.USER_NAME),
    "oauth2": _credential(
        *("token_url", "client_id"),
        token_url=fields.text("Token URL", "The authorization server's token endpoint."),
        client_id=fields.text("Client id", "The secret is this client's secret."),
        grant_type=fields.option(
            "Grant", "The refresh grant also needs a first refresh token.", "client_credentials", "refresh_token"
        ),
        scope=fields.text("Scope", "Scopes to ask for, separated by spaces."),
        client_auth=fields.option(
            "Client authentication",
            "The raw form does not percent-encode the id and secret. A public client uses none.",
            *("client_secret_basic", "client_secret_basic_raw", "client_secret_post", "none"),
        ),
        **_ISSUER,
    ),
    "ticket": _credential(
        "login_url",
        login_url=fields.text("Login URL", "Where the secret is posted to get a ticket."),
        header=fields.text("Header", "The header that carries the ticket, such as X-Ticket."),
        query=fields.text("Query name", "In place of a header: the ticket's name in the query, such as access_token."),
        prefix=_PREFIX,
        secret_field=fields.text("Secret's field", "What the login request calls the secret.", default="secret"),
        body_format=fields.option("Body format", "Of the login request.", "json", "form"),
        ticket_field=fields.text("Ticket's field", "Where the reply has it, such as data.ticket.", default="ticket"),
        expires_field=fields.text("Lifetime's field", "Where the reply has its life in seconds.", default="expires_in"),
        **_ISSUER,
    ),
    "cookie": _credential(
        *("login_url", "check_url", "username"),
        login_url=fields.text("Login URL", "Where the login form is posted, on the service's own origin."),
        check_url=fields.text("Check URL", "A small page that turns away anyone who is not logged in."),
        username=fields.USER_NAME,
        form_url=fields.text("Form URL", "The page that gives out the first CSRF token, if not the login URL."),
        username_field=fields.text("User name's field", "What the form calls the user name.", default="username"),
        secret_field=fields.text("Password's field", "What the form calls the password.", default="password"),
        csrf_field=fields.text("CSRF field", "The form's hidden field with the token.", default="csrfmiddlewaretoken"),
        csrf_cookie=fields.text("CSRF cookie", "The cookie with the token, if the site sets one.", default="csrftoken"),
        csrf_header=fields.text("CSRF header", "Carries the token on each call.", default="X-CSRFToken"),
        body_format=fields.option("Body format", "Of the login request.", "form", "json"),
        refused_when=_ISSUER["refused_when"],
        params=_ISSUER["params"] | {"description": "More fields for the login form."},
        timeout_ms=_ISSUER["timeout_ms"] | {"description": "For a whole login, whatever the call's timeout."},
    ),
    "hmac": _credential(
        algorithm=fields.option("Algorithm", "Also of the body's digest.", "sha256", "sha512", "sha1"),
        encoding=fields.option("Encoding", "Of the signature and the body's digest.", "hex", "base64"),
        string_to_sign=fields.text(
            "String to sign",
            "Text with any of {method}, {path}, {timestamp}, {nonce}, {body_digest}, {body} and {key_id}.",
            default="{method}\n{path}\n{timestamp}\n{nonce}\n{body_digest}",
        ),
        timestamp_unit=fields.option("Timestamp unit", "Since 1970.", "seconds", "milliseconds"),
        signature_header=fields.text("Signature header", "Carries the signature.", default="X-Signature"),
        prefix=_PREFIX,
        timestamp_header=fields.text("Timestamp header", "Carries the time of signing.", default="X-Timestamp"),
        nonce_header=fields.text("Nonce header", "Carries a random value, new for each request.", default="X-Nonce"),
        key_id=fields.text("Key id", "Tells the service which key signed."),
        key_id_header=fields.text("Key id header", "Carries the key id, if there is one.", default="X-Key-Id"),
    ),
    "mtls": _credential("certificate"),
}

_DEFAULTS = {
    name: {field: rule["default"] for field, rule in schema["properties"].items() if "default" in rule}
    for name, schema in CREDENTIALS.items()
}


def with_defaults(type_: str, config: Any) -> dict[str, Any]:
    # A protocol that rides on HTTP may have types of its own.
    return {**_DEFAULTS.get(type_, {}), **config}
