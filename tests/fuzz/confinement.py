"""Takes every address out of a generated body, so that it cannot ask the gateway to connect anywhere else."""

from tests.fuzz.world import spare_entries

# The fields of manifest entries that name no host, path, protocol or file. A new field is left out until it is listed.
HARMLESS = {
    *("name", "description", "enabled", "members", "team", "approvers", "publishers", "rate_limit", "limits"),
    *("credentials_by", "access", "mapped_to", "expires_at", "events", "services", "min_severity", "tags", "examples"),
    *("triggers", "action", "state", "visibility", "permission_required", "idempotent", "timeout_ms", "retries"),
    *("rename", "mask", "summary_fields", "summary_template", "max_output_size", "sensitivity", "purposes", "quorum"),
    *("requires_approval", "approval_expires_sec", "adaptive_timeout", "retry_later_sec", "fallback", "cost", "steps"),
    *("result", "personal_keys", "requires_user", "user_id", "groups", "level", "person", "subject", "resource"),
    *("effect", "capability", "when", "cron", "interval_sec", "time_zone", "catch_up_sec", "agent", "params"),
    *("purpose", "channels", "only_changes", "only_when", "alert_after"),
}


def confined_call(body, url):
    """Both addresses are the test's own server, and only the first is registered."""
    if not (isinstance(body, dict) and isinstance(asked := body.get("callback_url"), str)):
        return body
    return body | {"callback_url": f"{url}/callback" if len(asked) % 4 else f"{url}/unregistered"}


def confined_manifest(value, url, section=None):
    """Wherever an entry stands, it keeps only its harmless fields, and takes the rest from the test's own entry."""
    spare = spare_entries(url)
    if isinstance(value, list):
        return [confined_manifest(item, url, section) for item in value]
    if not isinstance(value, dict):
        return value
    if section is None:
        return {name: confined_manifest(item, url, name) for name, item in value.items() if name in (*spare, "dry_run")}
    return spare.get(section, {}) | {name: item for name, item in value.items() if name in HARMLESS}
