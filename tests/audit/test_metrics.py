import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from audit.history import followers
from registry.access.keys import create_key
from routing.search.models import SearchTally
from tests.support import cast, traffic
from tests.support.api import Api
from tests.support.http_service import Answer
from tests.support.installation import CHECKOUT

RULES = CHECKOUT / "deploy/prometheus-rules.yml"


def key_of(role):
    return create_key(cast.HOST, cast.person(role, role))


@pytest.fixture
def scrape(gateway):
    auditor = Api(gateway.url, key_of("auditor"))

    def samples():
        followers.catch_up()
        response = auditor.http.get("/metrics")
        assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]

    return samples


def value(samples, name, **labels):
    [found] = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return found


def test_only_admins_and_auditors_read_metrics(gateway, support):
    keys = ["", support.key, *map(key_of, ("owner", "approver", "admin", "auditor"))]
    replies = [Api(gateway.url, key).http.get("/metrics") for key in keys]
    assert [reply.status_code for reply in replies] == [401, 401, 403, 403, 200, 200]
    assert ["reach_calls" in reply.text for reply in replies] == [False] * 4 + [True] * 2


def test_calls_and_what_waits_are_reported(support, shop, scrape):
    shop.on("POST", "/refunds", Answer(status=502))
    cast.configure(capabilities=[cast.refund_order(name="held", requires_approval=True)])
    for name, params in [("query_order", cast.ORDER)] * 2 + [("refund_order", cast.REFUND), ("held", cast.REFUND)]:
        support.call(name, params)
    samples = scrape()
    assert value(samples, "reach_calls_total", agent="support", capability="query_order", outcome="success") == 2
    assert value(samples, "reach_calls_total", capability="query_order", outcome="error") == 0
    assert value(samples, "reach_calls_total", capability="refund_order", service="shop", outcome="unknown") == 1
    assert value(samples, "reach_call_duration_seconds_count", capability="query_order") == 2
    assert value(samples, "reach_unfinished_calls", status="awaiting_approval") == 1
    assert value(samples, "reach_unresolved_calls") == value(samples, "reach_open_alerts", severity="critical") == 1
    assert value(samples, "reach_processes", role="server") == 1


def test_histograms_are_cumulative_and_labels_stay_text(scrape):
    name = 'a"} 1\nreach_processes{role="\\'
    for duration in (40, 700, 90_000):
        traffic.calls(1, capability=name, duration_ms=duration)
    samples = scrape()
    bucket = "reach_call_duration_seconds_bucket"
    assert [value(samples, bucket, capability=name, le=le) for le in ("0.025", "0.05", "60.0", "+Inf")] == [0, 1, 2, 3]
    assert value(samples, "reach_call_duration_seconds_sum") == 90.74


def test_the_sample_rules_and_the_manual_use_only_metrics_that_exist(scrape):
    SearchTally.objects.create(via="route", strategy="lexical", verdict="no_fit", latency_bucket=0, searches=1)
    traffic.calls(1)
    samples = scrape()
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    names = {sample.name for sample in samples}
    assert set() < set(re.findall(r"reach_\w+", expressions)) <= names
    for label, values in re.findall(r'(outcome|status|severity)=~?"([^"]+)"', expressions):
        assert set(values.split("|")) <= {sample.labels.get(label) for sample in samples}
    documented = set(re.findall(r"`(reach_\w+)`", (CHECKOUT / "docs/monitoring.md").read_text()))
    assert documented == {re.sub("_(bucket|sum|count)$", "", name) for name in names}
