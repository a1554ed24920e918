"""Finds out whether an HTTP service accepts a credential. Its base URL seldom tells, as that needs no login."""

import re
from http import HTTPStatus

from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal
from registry.adapters.http.endpoint import path_steps
from registry.models import Capability
from registry.snapshot import CapabilityEntry, CredentialEntry, ServiceEntry, Snapshot
from routing.resilience.probes import probe_service

MAX_READS = 5

_WHO_AM_I = re.compile(r"me|my_?self|self|who_?am_?i|user|account|profile|user_?info|current_?user|current")
_BEFORE_WHO_AM_I = re.compile(r"api|rest|public|auth|oauth2?|oidc|users?|accounts?|latest|v?[\d.]+((alpha|beta)\d*)?")
# Some APIs act on a GET.
_MAY_ACT = re.compile(
    "log.?(in|out|off)|sign.?(in|out|off)|token|secret|captcha|reset|refresh|revoke|delete|remove|clear|flush|purge"
    "|start|stop|shutdown|reboot|reload|sync|send|trigger|run|exec|create|generate|export|download|backup|dump"
)


def guarded_paths(snapshot: Snapshot, service: ServiceEntry) -> dict[str, AdapterError]:
    """Try a few of the service's plainest reads without a credential, and return those that were turned away."""
    if service.adapter.name != "http" or ("service", service.name) in snapshot.pauses:
        return {}
    paths = {path for capability in snapshot.capabilities.values() for path in _plain_reads(capability, service)}
    likeliest = sorted(paths, key=lambda path: (not _tells_who(path), path.count("/"), len(path), path))
    guarded = {}
    for path in likeliest[:MAX_READS]:
        try:
            probe_service(service, None, path=path)
        except AdapterError as error:
            if is_refusal(error):
                guarded[path] = error
            elif error.status is None:
                break
    return guarded


def accepts(service: ServiceEntry, credential: CredentialEntry, guarded: dict[str, AdapterError]) -> bool:
    """Whether one of the guarded paths knows the credential. Raises the `AdapterError` if all turn it away."""
    refusals = []
    for path, without_login in guarded.items():
        try:
            probe_service(service, credential, path=path)
            return True
        except AuthenticationRefused:
            raise  # Asking again could lock the account.
        except AdapterError as error:
            # A 403 in place of a 401 is for someone who is known, and lacks this right.
            if is_refusal(error) and isinstance(without_login, AuthenticationRefused):
                return True
            refusals += [error] * is_refusal(error)
    if refusals and len(refusals) == len(guarded):
        raise refusals[0]
    return False


def is_refusal(error: AdapterError) -> bool:
    forbidden = isinstance(error, BusinessRefusal) and error.status == HTTPStatus.FORBIDDEN
    return forbidden or isinstance(error, AuthenticationRefused)


def _tells_who(path: str) -> bool:
    """Every step counts, as `/close/account` ends like `/api/account`."""
    *before, last = path_steps(path) or [""]
    return bool(_WHO_AM_I.fullmatch(last.replace("-", "_"))) and all(map(_BEFORE_WHO_AM_I.fullmatch, before))


def _plain_reads(capability: CapabilityEntry, service: ServiceEntry) -> list[str]:
    """List the paths at which a bare GET is this tool's whole request, if any agent could be left to make it."""
    needs_a_person = capability.requires_approval or capability.held_by_default
    if not capability.is_read or needs_a_person or capability.cost:
        return []
    endpoints = (route.endpoint for route in capability.routes if route.service == service.name)
    paths = [
        endpoint["path"]
        for endpoint in endpoints
        if endpoint.get("method", "GET") == "GET" and service.adapter.only_reads(endpoint) and not endpoint.get("query")
        if "{" not in endpoint["path"] and not _MAY_ACT.search(endpoint["path"].lower())
        if all(name.lower() == "accept" for name in endpoint.get("headers", ()))
    ]
    # Nobody has yet agreed that a draft only reads.
    if capability.state == Capability.State.DRAFT:
        paths = list(filter(_tells_who, paths))
    elif capability.state != Capability.State.ACTIVE:
        return []
    # A default, such as `dry_run: true`, may be what makes the call harmless.
    return paths if paths and not capability.params_schema.problems({}) and not capability.converted({}) else []
