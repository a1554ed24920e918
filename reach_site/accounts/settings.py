"""The settings for logins, cookies and page headers, which docs/login.md explains."""

import ipaddress
import json
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from reach_site import environment

_NEEDED = ("REACH_OIDC_ISSUER", "REACH_OIDC_CLIENT_ID", "REACH_OIDC_CLIENT_SECRET", "REACH_OIDC_GROUPS")
TEAM_PREFIX = "team:"


@dataclass(frozen=True)
class Oidc:
    """The settings of single sign-on."""

    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: list[str]
    name_claim: str
    groups_claim: str
    # For each of the provider's groups, role names and `team:NAME`s.
    groups: dict[str, list[str]]


def _networks(name: str) -> list[str]:
    """Read a variable that lists addresses or networks."""
    try:
        return [str(ipaddress.ip_network(word)) for word in environment.text(name).replace(",", " ").split()]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} must be addresses or networks such as 10.0.0.0/24: {error}.") from None


def read_oidc() -> Oidc | None:
    """Read the settings of single sign-on. None if it is not set up."""
    missing = [name for name in _NEEDED if not environment.text(name)]
    if len(missing) == len(_NEEDED):
        return None
    if missing:
        raise ImproperlyConfigured(f"Single sign-on also needs {', '.join(missing)}.")
    issuer = environment.text("REACH_OIDC_ISSUER")
    if not is_private_channel(issuer) or "/.well-known/" in issuer:
        raise ImproperlyConfigured(
            "REACH_OIDC_ISSUER must be an https URL without /.well-known/, as in https://id.example.com/realms/staff."
        )
    scopes = (environment.text("REACH_OIDC_SCOPES") or "profile email").replace(",", " ").split()
    return Oidc(
        issuer=issuer,
        client_id=environment.text("REACH_OIDC_CLIENT_ID"),
        client_secret=environment.text("REACH_OIDC_CLIENT_SECRET"),
        scopes=["openid", *scopes],
        name_claim=environment.text("REACH_OIDC_NAME_CLAIM") or "preferred_username",
        groups_claim=environment.text("REACH_OIDC_GROUPS_CLAIM") or "groups",
        groups=_groups(),
    )


def is_private_channel(url: str) -> bool:
    """Whether the URL uses TLS or this machine. An ID token is trusted only because of where it came from."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if parts.scheme == "http":
        return parts.hostname in ("localhost", "127.0.0.1", "::1")
    return parts.scheme == "https" and bool(parts.hostname)


def _groups() -> dict[str, list[str]]:
    try:
        given = json.loads(environment.text("REACH_OIDC_GROUPS"))
    except ValueError:
        given = None
    if isinstance(given, dict) and given:
        groups = {group: value if isinstance(value, list) else [value] for group, value in given.items()}
        if all(values and all(isinstance(value, str) for value in values) for values in groups.values()):
            return groups
    raise ImproperlyConfigured(
        'REACH_OIDC_GROUPS must be JSON such as {"it": "admin", "care": ["owner", "team:care"]}.'
    )


_public = environment.public_url()
_https = bool(_public and _public.scheme == "https")
_proxies = _networks("REACH_TRUSTED_PROXIES")

# Uvicorn reads this, and would otherwise believe the X-Forwarded-For of anything on loopback.
os.environ["FORWARDED_ALLOW_IPS"] = ",".join(_proxies)
# Only a trusted proxy can say that a request came by TLS. Without one, every page would redirect to itself.
SECURE_SSL_REDIRECT = _https and bool(_proxies)
SECURE_SSL_HOST = _public.netloc if _public else None
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if _https else 0
# These ask for HSTS on subdomains and in browsers' preload lists. Both would bind hosts that are not ours.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _https
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "reach_site.console.submissions.form_expired"
SESSION_COOKIE_AGE = 12 * 3600
# Cookies ignore ports, so Django's default names would clash with other sites on the same host.
# Browsers let no sibling domain, and no plain HTTP page, set a name that starts with `__Host-`.
_prefix = "__Host-reach" if _https else "reach"
SESSION_COOKIE_NAME = f"{_prefix}_session"
CSRF_COOKIE_NAME = f"{_prefix}_csrf"
REACH_BROWSER_COOKIE_NAME = f"{_prefix}_browser"

# Unfold and Swagger UI both write inline styles.
_POLICY = (
    "default-src 'self'; script-src {scripts}; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
REACH_DOCS_HEADERS = {
    "Content-Security-Policy": _POLICY.format(scripts="'self'"),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    # Django itself sends this only behind a trusted proxy.
    **({"Strict-Transport-Security": f"max-age={SECURE_HSTS_SECONDS}"} if _https else {}),
}
# Unfold's Alpine compiles the expressions in its attributes.
REACH_PAGE_HEADERS = REACH_DOCS_HEADERS | {"Content-Security-Policy": _POLICY.format(scripts="'self' 'unsafe-eval'")}

AUTH_USER_MODEL = "registry.Person"
AUTHENTICATION_BACKENDS = ["registry.roles.RoleBackend", "guardian.backends.ObjectPermissionBackend"]
ANONYMOUS_USER_NAME = None
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"

REACH_REQUIRE_TOTP = environment.flag("REACH_REQUIRE_TOTP", False)
REACH_PASSWORD_LOGIN = environment.flag("REACH_PASSWORD_LOGIN", True)
REACH_OIDC = read_oidc()
if not (REACH_PASSWORD_LOGIN or REACH_OIDC):
    raise ImproperlyConfigured("With REACH_PASSWORD_LOGIN off and no REACH_OIDC_ISSUER, nobody could log in.")

# allauth is loaded only where it is used, and only speaks the protocol: it gets no tables and no pages.
SSO_APPS = ["allauth", "allauth.account", "allauth.socialaccount", "reach_site.accounts.sso"] if REACH_OIDC else []
SSO_MIDDLEWARE = ["allauth.account.middleware.AccountMiddleware"] if REACH_OIDC else []
MIGRATION_MODULES = {"account": None, "socialaccount": None}
