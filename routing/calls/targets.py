"""Checks an accepted call again before each attempt, and says where it may go."""

from dataclasses import dataclass

from registry.compiled import CapabilityEntry, CredentialEntry, RouteEntry, ServiceEntry
from registry.snapshot import Snapshot
from routing.calls.admission import definition_digest
from routing.calls.failures import ASK_AN_ADMIN, Failure, denial
from routing.calls.models import Call
from routing.calls.states import Status
from routing.policy.access import Caller, Decision, decide
from routing.policy.credentials import NoUsableCredential, choose_credential


class Stopped(Exception):
    """The call may go no further."""

    def __init__(self, status: Status, failure: Failure) -> None:
        super().__init__(failure.message)
        self.status = status
        self.failure = failure


@dataclass(frozen=True)
class Target:
    capability: CapabilityEntry
    route: RouteEntry
    service: ServiceEntry
    credential: CredentialEntry | None

    @property
    def credential_name(self) -> str:
        return self.credential.name if self.credential else ""


def permitted_targets(snapshot: Snapshot, call: Call, only_route: int | None = None) -> dict[int, Target]:
    """By route position, best first, and never empty. Raises `Stopped`."""
    key = snapshot.keys_by_id.get(call.key_id)
    if key is None:
        raise _denied(Decision(["the key has been revoked"], code="key_revoked"))
    capability = snapshot.capabilities.get(call.capability)
    if capability is None or definition_digest(snapshot, capability) != call.definition:
        message = f"{call.capability} or its service was changed after this call was accepted."
        hint = "Nothing was changed. Read the tool's definition again, and make a new call if it still fits."
        raise Stopped(Status.FAILED, Failure("capability_changed", message, hint, "policy", "system", True))
    decision = decide(snapshot, Caller(key), capability)
    if not decision.routes:
        raise _denied(decision)
    routes = [route for route in decision.routes if only_route in (None, route.position)]
    if not routes:
        raise _denied(Decision([f"the route to {call.service} is no longer allowed"], code="not_granted"))
    return _with_credentials(snapshot, capability, routes)


def _with_credentials(snapshot: Snapshot, capability: CapabilityEntry, routes: list[RouteEntry]) -> dict[int, Target]:
    targets, causes = {}, []
    for route in routes:
        service = snapshot.services[route.service]
        try:
            targets[route.position] = Target(capability, route, service, choose_credential(service, capability))
        except NoUsableCredential as cause:
            causes.append(str(cause))
    if not targets:
        message = f"No credential can be used: {'; '.join(causes)}."
        raise Stopped(Status.FAILED, Failure("no_credential", message, ASK_AN_ADMIN, "credential", "system"))
    return targets


def _denied(decision: Decision) -> Stopped:
    return Stopped(Status.DENIED, denial(decision))
