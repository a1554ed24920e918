"""Alerts follow their causes when every process is killed in between."""

from tests.support import cast
from tests.support.http_service import Answer
from tests.support.payments import open_shop
from tests.support.programs import wait_until


def test_a_breakers_alert_clears_after_a_restart_and_does_not_swallow_the_next(installation, service):
    def alerts():
        return installation.rows("SELECT kind, closed_at IS NULL FROM audit_alert ORDER BY id")

    def call_until(answer, outcome):
        service.on("*", "*", answer)
        wait_until(lambda: api.call("query_order", cast.ORDER).outcome[2] == outcome, 40)

    api = open_shop(installation, service)
    installation.apply(
        {
            "capabilities": [cast.query_order(retries=0)],
            "credentials": [cast.shop_key(expires_at="2020-01-01")],
        }
    )
    installation.start()
    wait_until(alerts)
    call_until(Answer(status=503), "circuit_open")
    wait_until(lambda: alerts() == [("credential_expired", True), ("breaker_open", True)])

    installation.kill()
    installation.apply({"credentials": [cast.shop_key(expires_at="2130-01-01")]})
    installation.start()
    call_until(Answer(json={}), None)
    cleared = [("credential_expired", False), ("breaker_open", False)]
    wait_until(lambda: alerts() == cleared)

    call_until(Answer(status=503), "circuit_open")
    wait_until(lambda: alerts() == [*cleared, ("breaker_open", True)])
    assert "Traceback" not in installation.logs()
