"""Decides whether a run's outcome is worth telling, and queues it in the transaction that ends the run."""

from typing import Any

from audit.alerts import outbox
from reach_base import exact_json
from reach_base.expressions import ExpressionError, compiled
from reach_base.messages import Message
from reach_base.pages.display import page_url
from reach_base.store.keyring import keyring
from reach_base.times import timestamp
from registry import callbacks
from registry.channels import recipients_of
from registry.models import Channel
from registry.snapshot import Snapshot, current_snapshot
from routing.calls.envelope import Envelope
from routing.calls.models import Call
from routing.calls.recovery.processes import site_url
from routing.calls.states import Status
from routing.calls.subscriptions import outcome_digest
from routing.policy.access import decide
from routing.policy.caller import Caller
from routing.policy.rules import judge_again
from routing.workflows.schedules import alerts
from routing.workflows.schedules.models import EVENT, Run, Schedule


def deliver(schedule: Schedule, run: Run, call: Call, envelope: Envelope) -> bool:
    """Queue the outcome for the schedule's callback and channels. False if there is nothing to tell."""
    snapshot, agent = current_snapshot(), schedule.agent.name
    caller = Caller(snapshot.agents[agent], user=snapshot.user(call.user))
    if call.agent_id != schedule.agent_id or not still_allowed(snapshot, caller, call):
        return False
    digest = keyring.digest("schedule outcome", outcome_digest(envelope))
    repeated, schedule.last_outcome = digest == schedule.last_outcome, digest
    schedule.save(update_fields=["last_outcome"])
    if (schedule.only_when and not _condition_holds(schedule, call, envelope)) or (schedule.only_changes and repeated):
        return False
    data = report(schedule.name, run, envelope)
    if schedule.callback_url:
        callbacks.post(schedule.agent_id, agent, schedule.callback_url, EVENT, data, about=call.task_id)
    for channel in Channel.objects.filter(name__in=schedule.channels, enabled=True):
        for recipient in recipients_of(channel, ()):
            outbox.post(channel.name, EVENT, _message(schedule, call, data), recipient=recipient, about=call.task_id)
    return True


def still_allowed(snapshot: Snapshot, caller: Caller, call: Call) -> bool:
    """Whether the grants and rules would let the caller make that call now."""
    capability, request = snapshot.capabilities.get(call.capability), call.readable_request
    if not (capability and request and (access := decide(snapshot, caller, capability)).routes):
        return False
    return bool(judge_again(snapshot, caller, capability, access, request).routes)


def report(name: str, run: Run, envelope: Envelope) -> dict[str, Any]:
    return envelope | {"schedule": name, "run": run.pk, "due_at": timestamp(run.due_at)}


def _condition_holds(schedule: Schedule, call: Call, envelope: Envelope) -> bool:
    """Evaluate `only_when` on the whole masked result. It never holds for a failure or a fallback's result."""
    if call.status != Status.SUCCESS or envelope["meta"]["degraded"]:
        return False
    try:
        holds = compiled(schedule.only_when).holds({"result": call.full_result, "params": call.request["params"]})
    except ExpressionError as error:
        alerts.alert(schedule, alerts.CONDITION, f"delivered nothing, because its condition failed: {error}")
        return False
    alerts.clear(schedule, alerts.CONDITION)
    return holds


def _message(schedule: Schedule, call: Call, data: dict[str, Any]) -> Message:
    meta, error = data["meta"], data["error"]
    facts = {
        "Tool": call.capability,
        "Agent": call.agent,
        "Due": data["due_at"],
        "Summary": meta.get("summary"),
        "Fallback": meta["degraded"] and "The service failed, so this result is a stand-in.",
        "Shortened": meta["truncated"] and "The console has the whole result.",
        "Error": error and error["message"],
        "Result": call.status == Status.SUCCESS and exact_json.dumps_text(data["result"]),
    }
    shown = tuple((label, value) for label, value in facts.items() if value)
    link = site_url() + page_url(call, "change", call.pk)
    return Message(f"Schedule {schedule.name}: {call.status}", shown, link, "Open the call", data)
