"""A small catalogue to search, and a scripted OpenAI-compatible server."""

from contextlib import contextmanager

from django.test import override_settings

from audit.history import entries, followers
from audit.models import Entry
from reach_base import exact_json
from registry.snapshot import current_snapshot
from routing.policy.caller import Caller
from routing.search.findings import find
from routing.search.listing import permitted
from routing.search.queries import Query, search_tools
from tests.support.http_service import Answer, run_http_service

LLM_KEY = "sk-llm-5a4b3c2d"


def tool(name, description, *required, method="GET", service="shop", **changes):
    """Its parameters are texts, unless `properties` says otherwise."""
    properties = {each: {"type": "string"} for each in required} | changes.pop("properties", {})
    return {
        "name": name,
        "description": description,
        "input_schema": {"type": "object", "required": list(required), "properties": properties},
        "endpoint_config": {"service": service, "method": method, "path": f"/{name}"},
    } | changes


def catalogue():
    parcel = {"parcel": {"type": "string", "pattern": "^TRK[0-9]{4}$"}}
    return [
        tool("track_parcel", "Where a parcel is and when it arrives.", "parcel", properties=parcel, tags=["Logistics"]),
        tool("get_forecast", "Weather forecast for a city.", "city"),
        tool("convert_currency", "Convert an amount between two currencies.", tags=["finance"]),
        tool("list_invoices", "Unpaid invoices of a customer.", tags=["finance"]),
        tool("stock_zh", "查询仓库中某个商品的库存数量。"),
        tool("leave_zh", "查询员工剩余的年假天数。"),
    ]


def found(text, agent="support"):
    snapshot = current_snapshot()
    return find(permitted(snapshot, Caller(snapshot.agents[agent])), text)


def searched(text, search=search_tools, trace="t-1", user="u-1"):
    snapshot = current_snapshot()
    search(snapshot, Caller(snapshot.agents["support"]), Query(text, trace_id=trace, context={"user_id": user}))


def called(name, **fields):
    usual = {"agent": "support", "user": "u-1", "trace_id": "t-1", "status": "success"}
    entries.record(Entry.Kind.CALL, capability=name, **(usual | fields))
    followers.catch_up()


def names(finding):
    return [each.tool.name for each in finding.candidates]


def said(content):
    text = content if isinstance(content, str) else exact_json.dumps_text(content)
    return Answer(json={"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]})


@contextmanager
def run_llm():
    """For this process. `says` scripts its answers."""
    with run_http_service() as service:
        service.says = lambda *answers: service.on(
            "POST", "/v1/chat/completions", *(each if callable(each) else said(each) for each in answers)
        )
        with override_settings(REACH_LLM_URL=f"{service.url}/v1", REACH_LLM_MODEL="small", REACH_LLM_KEY=LLM_KEY):
            yield service
