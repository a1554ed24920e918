import logging


def explain_refused_host(record: logging.LogRecord) -> bool:
    """Django's own message has a traceback, and names a setting that operators do not have."""
    request = getattr(record, "request", None)
    record.msg = "Refused a page for the host %a. If that is this server's name, set REACH_PUBLIC_URL."
    record.args, record.exc_info = (request and request.META.get("HTTP_HOST", "")[:200],), None
    return True
