"""Every setting follows from a few environment variables, which docs/settings.md lists."""

import logging
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.templatetags.static import static

from reach_base import __version__
from reach_base.redaction.presets import PRESETS
from reach_site import environment
from reach_site.accounts.settings import *  # noqa: F403
from reach_site.accounts.settings import SSO_APPS, SSO_MIDDLEWARE

KB, MB = 1024, 1024 * 1024

REACH_HOME = environment.home()
REACH_CLUSTER = environment.is_cluster()
REACH_REDIS_URL = environment.redis_url() if REACH_CLUSTER else ""
REACH_MASTER_KEYS = environment.text("REACH_MASTER_KEYS")
REACH_DEFAULT_PORT = 8900
REACH_INLINE = environment.flag("REACH_INLINE", True)

REACH_MAX_REQUEST_BYTES = environment.number("REACH_MAX_REQUEST_BYTES", 1 * MB)
REACH_MAX_REQUEST_DEPTH = environment.number("REACH_MAX_REQUEST_DEPTH", 64)
REACH_MAX_REPLY_BYTES = environment.number("REACH_MAX_REPLY_BYTES", 16 * MB)
REACH_MAX_REPLY_VALUES = environment.number("REACH_MAX_REPLY_VALUES", 1_000_000)
REACH_REPLY_MEMORY_BYTES = environment.number("REACH_REPLY_MEMORY_BYTES", 256 * MB)
REACH_MAX_RESULT_BYTES = environment.number("REACH_MAX_RESULT_BYTES", 32 * KB)
REACH_MAX_FILE_BYTES = environment.number("REACH_MAX_FILE_BYTES", 32 * MB)
# An upload may hold secrets, so it never goes to a temporary file. The extra is for the rest of its form.
FILE_UPLOAD_HANDLERS = ["django.core.files.uploadhandler.MemoryFileUploadHandler"]
FILE_UPLOAD_MAX_MEMORY_SIZE = REACH_MAX_FILE_BYTES + 64 * KB
REACH_MAX_STORED_FILE_BYTES = environment.number("REACH_MAX_STORED_FILE_BYTES", 100 * MB)
REACH_FILE_QUOTA_BYTES = environment.number("REACH_FILE_QUOTA_BYTES", 2048 * MB)
REACH_FILE_SECONDS = environment.number("REACH_FILE_SECONDS", 24 * 3600)
REACH_MAX_CALLS = environment.number("REACH_MAX_CALLS", 1000)
REACH_WORKER_THREADS = environment.number("REACH_WORKER_THREADS", 1000)
REACH_SERVICE_RUNNING = environment.number("REACH_SERVICE_RUNNING", 100)
REACH_SERVICE_WAITING = environment.number("REACH_SERVICE_WAITING", 100)
REACH_SERVICE_QUEUED = environment.number("REACH_SERVICE_QUEUED", 500)
REACH_HTTP_CONNECTIONS = environment.number("REACH_HTTP_CONNECTIONS", 200)
REACH_SQL_CONNECTIONS = environment.number("REACH_SQL_CONNECTIONS", 50)
REACH_QUEUE_SECONDS = environment.number("REACH_QUEUE_SECONDS", 3600)
REACH_APPROVAL_SECONDS = environment.number("REACH_APPROVAL_SECONDS", 3600)
REACH_RISK_APPROVE_AT = environment.number("REACH_RISK_APPROVE_AT", 60)
REACH_RISK_DENY_AT = environment.number("REACH_RISK_DENY_AT", 80)
# Long enough to ride out a pause of the process or the database, short enough to recover within 30 s.
REACH_LEASE_SECONDS = environment.number("REACH_LEASE_SECONDS", 15)

REACH_ENCODER_URL = environment.model_url("REACH_ENCODER_URL", "REACH_ENCODER")
REACH_ENCODER = environment.text("REACH_ENCODER") or "Xenova/all-MiniLM-L6-v2"
REACH_ENCODER_KEY = environment.text("REACH_ENCODER_KEY")
REACH_LLM_URL = environment.model_url("REACH_LLM_URL", "REACH_LLM_MODEL")
REACH_LLM_MODEL = environment.text("REACH_LLM_MODEL")
REACH_LLM_KEY = environment.text("REACH_LLM_KEY")
REACH_LLM_SECONDS = environment.number("REACH_LLM_SECONDS", 10)
REACH_ROUTE_CONFIDENCE = environment.fraction("REACH_ROUTE_CONFIDENCE", 0.85)
REACH_ROUTE_FIT = environment.fraction("REACH_ROUTE_FIT", 0.45)

REACH_READ_DAYS = environment.number("REACH_READ_DAYS", 7)
REACH_HISTORY_DAYS = environment.number("REACH_HISTORY_DAYS", 1) if environment.text("REACH_HISTORY_DAYS") else None
REACH_REFUSALS_PER_MINUTE = environment.number("REACH_REFUSALS_PER_MINUTE", 10)
REACH_REDACT = environment.some_of("REACH_REDACT", PRESETS)
REACH_CHECKPOINT_FILE = Path(_file).absolute() if (_file := environment.text("REACH_CHECKPOINT_FILE")) else None

# `open_store` replaces this with a key derived from the store, so every process of a cluster has the same one.
SECRET_KEY = ""
DEBUG = False

_public = environment.public_url()
REACH_PUBLIC_URL = _public.geturl() if _public else ""
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
if _public:
    ALLOWED_HOSTS.append(_public.netloc.removesuffix(f":{_public.port}"))
    CSRF_TRUSTED_ORIGINS = [REACH_PUBLIC_URL]

_database: dict[str, Any]
if REACH_CLUSTER:
    _database = environment.postgres()
    _database["ENGINE"] = "reach_site.postgres"
    _database["OPTIONS"] = {
        "connect_timeout": 5,
        # A host that has vanished is noticed within half a minute, and not after the system's two hours.
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "keepalives_count": 3,
        "tcp_user_timeout": 25_000,
        **_database.get("OPTIONS", {}),
        # A connection is held for a statement or two, never while a service works, so a few serve many calls.
        "pool": {
            "min_size": 1,
            "max_size": environment.number("REACH_DATABASE_CONNECTIONS", 10),
            "timeout": 10,
            # Its pauses between attempts double until then. By default they would outlast an outage by minutes.
            "reconnect_timeout": 10,
        },
    }
else:
    _database = {
        "ENGINE": "reach_site.sqlite",
        "NAME": REACH_HOME / "reach.sqlite3",
        "CONN_MAX_AGE": None,
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            # A checkpoint delays the call that comes to it. At the default of 1,000 pages, that is one call in fifty.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=4000",
        },
    }
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "reach_site",
    "unfold.apps.BasicAppConfig",
    "unfold.contrib.filters",
    "reach_site.apps.ConsoleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "guardian",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "audit",
    "registry",
    "registry.accounts",
    "approvals",
    "routing.files",
    "routing.calls",
    "routing.workflows",
    "routing.workflows.schedules",
    "routing.search",
    "routing.monitoring",
    *SSO_APPS,
]

# For pages only: the API has no cookies and skips all of these.
MIDDLEWARE = [
    "reach_site.accounts.middleware.PageHeaders",
    "django.middleware.security.SecurityMiddleware",
    "reach_site.accounts.middleware.RefuseNul",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "reach_site.console.submissions.KeepRefusedForms",
    "reach_site.console.submissions.submit_once",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "reach_site.accounts.middleware.CheckLogin",
    "reach_site.accounts.middleware.use_time_zone",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    *SSO_MIDDLEWARE,
]
ROOT_URLCONF = "reach_site.urls"
UNFOLD = {
    "SITE_TITLE": "Agent-Reach",
    "SITE_HEADER": "Agent-Reach",
    "SITE_SYMBOL": "hub",
    "SITE_URL": None,
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": lambda request: static("console/icon.svg")}],
    "STYLES": [lambda request: static("console/console.css")],
    "SIDEBAR": {"navigation": "reach_site.console.navigation.sidebar"},
    "DASHBOARD_CALLBACK": "reach_site.console.home.home_context",
    "LOGIN": {"form": "reach_site.accounts.login.LoginForm"},
    "ACCOUNT": {"navigation": "reach_site.accounts.profile.account_links"},
}

# A wheel carries the templates inside `reach_site`, where APP_DIRS finds them.
_checkout = Path(__file__).resolve().parent.parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [] if (_checkout / "reach_site" / "templates").is_dir() else [_checkout / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Served straight from the installed packages, so there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

USE_TZ = True
TIME_ZONE = "UTC"

# Our own authentication, parser and renderer classes are set on `routing.api.rest.base.ReachView`.
REST_FRAMEWORK: dict[str, Any] = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": [],
    "DEFAULT_SCHEMA_CLASS": "routing.api.rest.openapi.ReachSchema",
    "UNAUTHENTICATED_USER": None,
    # The contract uses `?format=` for the shape of tool lists.
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Agent-Reach",
    "DESCRIPTION": "Call a company's systems through one governed gate.",
    "VERSION": __version__,
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": ["routing.api.rest.openapi.add_components"],
}


def _explain_refused_host(record: logging.LogRecord) -> bool:
    """Reword Django's log of a refused host, which has a traceback and names a setting that operators do not have."""
    request = getattr(record, "request", None)
    record.msg = "Refused a page for the host %a. If that is this server's name, set REACH_PUBLIC_URL."
    record.args, record.exc_info = (request and request.META.get("HTTP_HOST", "")[:200],), None
    return True


_formatters = {"text": {"()": "reach_base.logs.TextFormatter"}, "json": {"()": "reach_base.logs.JsonFormatter"}}
if (_log_format := environment.text("REACH_LOG_FORMAT").lower() or "text") not in _formatters:
    raise ImproperlyConfigured(f"REACH_LOG_FORMAT must be text or json, not '{_log_format}'.")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": _formatters,
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": _log_format}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.security.DisallowedHost": {"filters": [_explain_refused_host]},
        "reach_site": {"level": "INFO"},
    },
}
