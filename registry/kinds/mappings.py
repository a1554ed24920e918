"""Checks that a service's credentials and their `mapped_to` lists leave no doubt about who uses which."""

from collections.abc import Iterable, Iterator

from reach_base.problems import Problem
from registry.adapters import jump_hosts
from registry.kinds.base import Misfit, all_names, no_such
from registry.models import Agent, Credential, Service


def mapping_misfits(credentials: Iterable[Credential]) -> Iterator[Misfit]:
    agents = all_names(Agent)
    claimed: dict[tuple[int, str, str], Credential] = {}
    for row in credentials:
        if row.type == jump_hosts.CREDENTIAL_TYPE:
            rival = claimed.setdefault((row.service_id, row.type, ""), row)
            if problem := _jump_problem(row, rival):
                yield Misfit(row, problem, removable=False)
            continue
        shared = row.service.credentials_by == Service.CredentialsBy.SHARED
        for subject in row.mapped_to or ([""] if shared else []):
            rival = claimed.setdefault((row.service_id, row.access, subject), row)
            if problem := _subject_problem(row, subject, agents) or _rivalry(row, rival, subject):
                yield Misfit(row, problem, removable=False)


def _jump_problem(row: Credential, rival: Credential) -> Problem | None:
    if row.mapped_to:
        return Problem("mapped_to", "must be empty, as every call goes through the jump host with this one login")
    return None if rival is row else Problem("type", f"{row.service} already has the jump host's credential {rival}")


def _subject_problem(row: Credential, subject: str, agents: set[str]) -> Problem | None:
    mode = row.service.credentials_by
    for_users = subject.startswith(("user:", "group:"))
    if subject and (mode == Service.CredentialsBy.SHARED or (for_users and mode != Service.CredentialsBy.USER)):
        needed = "user" if for_users else "agent"
        return Problem("mapped_to", f"has '{subject}', which needs `credentials_by: {needed}` on {row.service}")
    if subject not in ("", "*") and ":" not in subject and subject not in agents:
        return no_such("agent", subject, "mapped_to", agents)
    return None


def _rivalry(row: Credential, rival: Credential, subject: str) -> Problem | None:
    if rival is row:
        return None
    if subject:
        return Problem("mapped_to", f"'{subject}' already has the {row.access} credential {rival}")
    return Problem("access", f"{row.service} already has the {row.access} credential {rival}; replace or remove it")
