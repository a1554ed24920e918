"""The `schedules` section of a manifest."""

from collections.abc import Collection, Iterator
from typing import Any

from django.db.models import QuerySet

from audit.alerts import outbox
from audit.models import Delivery
from reach_base import exact_json
from reach_base.expressions import MAX_LENGTH, Condition, ExpressionError
from reach_base.problems import Problem, raise_if_any
from reach_base.schemas import object_schema
from reach_base.times import zone_names
from registry import callbacks
from registry.channels import recipients_of
from registry.manifests.kinds import base
from registry.manifests.kinds.base import NAME, BrokenRow, Document, Kind, all_names, named, no_such
from registry.models import Agent, Capability, Channel, Grant
from registry.snapshot import AgentEntry, CapabilityEntry, GrantEntry
from routing.workflows.schedules import alerts
from routing.workflows.schedules.models import EVENT, Schedule, locked, new_key_id
from routing.workflows.schedules.timing import cron_problem

DAY = 86_400
_TEXT = {"type": "string", "maxLength": 200, "default": ""}
# What `only_when` can read.
_VARIABLES: dict[str, Collection[str] | None] = {"result": None, "params": None}
_TIMING = {"enabled", "cron", "interval_sec", "time_zone"}
_CALL = {"agent", "capability", "params", "user_id", "purpose"}
_DELIVERY = {"callback_url", "channels", "only_changes", "only_when"}


class ScheduleKind(Kind[Schedule]):
    section = "schedules"
    label = "schedule"
    model = Schedule
    schema = object_schema(
        {
            "name": NAME,
            "description": base.DESCRIPTION,
            "enabled": {"type": "boolean", "default": True},
            "cron": _TEXT,
            # A tick is taken up to a second late, and a run needs a few more to start and end.
            "interval_sec": {"type": "integer", "minimum": 5, "maximum": 366 * DAY},
            "time_zone": {"type": "string", "maxLength": 64, "default": "UTC"},
            "catch_up_sec": {"type": "integer", "minimum": 30, "maximum": 7 * DAY, "default": 3600},
            "agent": NAME,
            "capability": NAME,
            "params": {"type": "object", "default": {}},
            "user_id": _TEXT,
            "purpose": _TEXT,
            "callback_url": _TEXT | {"maxLength": 2000},
            "channels": {"type": "array", "items": NAME, "uniqueItems": True, "maxItems": 20, "default": []},
            "only_changes": {"type": "boolean", "default": False},
            "only_when": _TEXT | {"maxLength": MAX_LENGTH},
            "alert_after": {"type": "integer", "minimum": 1, "maximum": 1000, "default": 3},
        },
        *("name", "agent", "capability"),
    )
    columns = tuple(name for name in schema["properties"] if name != "agent")

    def rows(self) -> QuerySet[Schedule]:
        return Schedule.objects.select_related("agent")

    def related_values(self, row: Schedule) -> Document:
        return {"agent": row.agent.name}

    def check(self, document: Document) -> Iterator[Problem]:
        if bool(document["cron"]) == ("interval_sec" in document):
            yield Problem("cron", "give either cron or interval_sec" + (", not both" if document["cron"] else ""))
        elif document["cron"] and (problem := cron_problem(document["cron"])):
            yield Problem("cron", problem)
        if document["time_zone"] not in zone_names():
            yield no_such("time zone", document["time_zone"], "time_zone", zone_names())
        if document["only_when"]:
            try:
                mistakes = list(Condition(document["only_when"]).mistakes(_VARIABLES))
            except ExpressionError as error:
                mistakes = [str(error)]
            yield from (Problem("only_when", mistake) for mistake in mistakes)

    def save(self, row: Schedule, document: Document, context: base.WriteContext) -> None:
        agent = named(Agent, document["agent"], "agent")
        raise_if_any(_param_problems(named(Capability, document["capability"], "capability"), document["params"]))
        before: dict[str, Any] = {}
        if row.pk:
            # A tick may have been taken since the row was read, and saving the old state would repeat it.
            row.refresh_from_db(from_queryset=Schedule.objects.select_for_update())
            before = self.with_defaults(self.document(row))
        changed = {name for name in document | before if not exact_json.same(before.get(name), document.get(name))}
        row.agent = agent
        for name in self.columns:
            value = document.get(name)
            setattr(row, name, int(value) if value and self.schema["properties"][name]["type"] == "integer" else value)
        # Any other edit lets an open run end as it began, so that a workflow is not left half done.
        if "agent" in changed:
            row.key_id = new_key_id()
        elif "enabled" in changed and not row.enabled:
            row.withdraw_key()
        if changed & _TIMING:
            row.next_at, row.not_before = row.first_tick(), None
        if changed & (_CALL | _DELIVERY):
            row.last_outcome = ""
        row.save()
        if "only_when" in changed:
            alerts.clear(row, alerts.CONDITION)

    def delete(self, row: Schedule) -> None:
        locked(row.pk)
        waiting = outbox.waiting().filter(event=EVENT, about__in=row.runs.values("task_id"))
        outbox.finish(waiting, Delivery.State.WITHDRAWN)
        alerts.clear(row, alerts.FAILING, alerts.MISSED, alerts.CONDITION)
        row.delete()

    def broken_rows(self) -> Iterator[BrokenRow]:
        """A schedule is never dropped for you: nobody would notice that its work had stopped."""
        if schedules := list(self.rows()):
            capabilities, channels = all_names(Capability), {row.name: row for row in Channel.objects.all()}
            for schedule in schedules:
                for problem in _dangling(schedule, capabilities, channels):
                    yield BrokenRow(schedule, problem, removable=False)

    def warnings(self) -> Iterator[str]:
        for schedule in self.rows().filter(enabled=True):
            if capability := Capability.objects.filter(name=schedule.capability).first():
                causes = [*map(str, _param_problems(capability, schedule.params)), *_lacking(schedule, capability)]
                yield from (f"schedule {schedule} will be refused: {cause}" for cause in causes)


def _param_problems(capability: Capability, params: Document) -> list[Problem]:
    entry = CapabilityEntry.of(capability)
    # A default never makes parameters invalid, nor supplies a required one.
    typed = entry.typed(entry.aliases.restore(params))
    return [problem.under("params") for problem in entry.params_schema.problems(typed)]


def _dangling(schedule: Schedule, capabilities: set[str], channels: dict[str, Channel]) -> Iterator[Problem]:
    """What the schedule names that does not exist, or cannot be used."""
    if schedule.capability not in capabilities:
        yield no_such("capability", schedule.capability, "capability", capabilities)
    if schedule.callback_url and not callbacks.is_registered(schedule.agent_id, schedule.callback_url):
        yield Problem("callback_url", f"its address is not among the callback_urls of agent {schedule.agent}")
    for name in schedule.channels:
        if name not in channels:
            yield no_such("channel", name, "channels", channels)
        elif not recipients_of(channels[name], ()):
            yield Problem("channels", f"channel {name} has no fixed recipients")


def _lacking(schedule: Schedule, capability: Capability) -> Iterator[str]:
    """The usual reasons why the gate would refuse its call: no grant, or no user."""
    agent, entry = AgentEntry.of(schedule.agent), CapabilityEntry.of(capability)
    grants = map(GrantEntry.of, Grant.objects.filter(subject__in=agent.subjects, effect=Grant.Effect.ALLOW))
    if not any(grant.covers(route.service, entry) for grant in grants for route in entry.routes):
        yield f"no grant lets {agent.name} {entry.action} {entry.name}"
    if agent.requires_user and not schedule.user_id:
        yield f"agent {agent.name} must name its user in user_id"
