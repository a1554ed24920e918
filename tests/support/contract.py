"""The contract that every adapter keeps. An adapter's tests subclass it, and supply a `Subject`:

class TestContract(Contract):
    adapter = "jsonrpc"
    inapplicable = {"failed_authentication": "Why the protocol has no such case."}

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls): ...
"""

import base64
import logging
from contextlib import closing
from dataclasses import replace
from urllib.parse import quote

import pytest

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import MASK
from registry.adapters import adapter_class
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, AuthenticationRefused, BusinessRefusal, NoToken, NotSent
from registry.roles import Author
from tests.support import cast
from tests.support.contract_calls import PATIENCE, Driver, Gate, everything_stored, manifest_of, wrong_credential
from tests.support.programs import wait_until
from tests.support.subjects import AWKWARD_TEXTS, EXACT_NUMBERS

# Every adapter can do these.
_ALWAYS = {"success", "probe", "registration", "described_settings", "no_secret"}


class Contract:
    adapter: str
    # By the test's name without `test_`, each with its reason.
    inapplicable = {}

    def __init_subclass__(cls):
        for case, reason in cls.inapplicable.items():
            assert hasattr(Contract, f"test_{case}") and case not in _ALWAYS, f"{case} cannot be left out"
            assert len(reason.split()) >= 4, f"say why {case} does not apply"
            setattr(cls, f"test_{case}", None)

    @pytest.fixture(scope="class")
    @classmethod
    def driver(cls, subject):
        with closing(Driver(adapter_class(cls.adapter), subject)) as driver:
            yield driver

    def test_success(self, subject, driver):
        reply = driver.reply(subject.success)

        assert subject.success.pick(reply.value) == subject.success.expect
        assert reply.truncated is None
        assert exact_json.loads(exact_json.dumps(reply.value)) == reply.value

    def test_probe(self, subject, driver):
        adapter = driver.adapter(subject.config)
        login = driver.login(adapter, subject.credential)

        assert adapter.probe(login, Deadline.after(PATIENCE)) is None
        assert adapter.connect(login, Deadline.after(PATIENCE)) is None

    def test_bad_parameter(self, subject, driver):
        before = driver.received()

        error = driver.error(subject.bad_parameter)

        assert (error.code, error.may_have_acted, error.transient) == ("invalid_params", False, False)
        assert driver.received() == before

    def test_business_refusal(self, subject, driver):
        error = driver.error(subject.refusal)

        assert isinstance(error, BusinessRefusal) and not error.transient
        assert subject.refusal.expect in f"{error.message} {error.body}"

    def test_failed_authentication(self, subject, driver):
        driver.reply(subject.success)  # A connection that this leaves open must not serve the other credential.

        error = driver.error(subject.success, credential=wrong_credential(subject))

        assert isinstance(error, AuthenticationRefused | NoToken) and not error.transient

    def test_service_down(self, subject, driver):
        # Some drivers go on trying to connect until the deadline.
        error = driver.error(replace(subject.success, config=subject.down, action="write"), seconds=0.5)

        assert isinstance(error, NotSent)
        with pytest.raises(AdapterError):
            adapter = driver.adapter(subject.down)
            adapter.probe(driver.login(adapter, subject.credential), Deadline.after(0.5))

    def test_timeout(self, subject, driver):
        before = driver.received()
        # On a busy machine, a short deadline can pass before the request has arrived.
        for seconds in (0.4, 1.5, 6):
            error = driver.error(replace(subject.slow, action="write"), seconds=seconds)
            if not isinstance(error, NotSent) and (subject.received is None or driver.received() > before):
                break

        assert error.code == "timeout"
        _was_sent_once(error, subject.slow, driver, before)

    def test_sent_without_answer(self, subject, driver):
        before = driver.received()

        error = driver.error(replace(subject.dropped, action="write"))

        _was_sent_once(error, subject.dropped, driver, before)

    def test_reply_cap(self, subject, driver):
        outcome = driver.outcome(subject.oversized)

        if isinstance(outcome, Reply):
            assert outcome.truncated and len(exact_json.dumps(outcome.value)) < 2 * driver.limits.reply_bytes
        else:
            assert (outcome.code, outcome.transient) == ("reply_too_large", False)
        assert subject.success.pick(driver.reply(subject.success).value) == subject.success.expect

    def test_awkward_text(self, subject, driver):
        for text in AWKWARD_TEXTS:
            assert _round_trip(driver, subject.text, text) == text

    def test_exact_values(self, subject, driver):
        for number in EXACT_NUMBERS:
            returned = _round_trip(driver, subject.numbers, number)
            assert not isinstance(returned, float) and str(returned) == str(number)

    def test_described_settings(self):
        adapter = adapter_class(self.adapter)
        schemas = [adapter.service_schema, adapter.endpoint_schema, *adapter.credential_schemas.values()]

        assert adapter.name == self.adapter and adapter.description
        for schema in schemas:
            assert schema["additionalProperties"] is False
            for name, rule in schema["properties"].items():
                assert rule.get("title") and rule.get("description"), name

    def test_registration(self, subject, store):
        """The validated write takes the subject, and from a page or the API only if it leaves the host alone."""
        manifest = manifest_of(self.adapter, subject, {"success": subject.success})
        admin = Author.of(cast.person("ada", "admin"))

        if adapter_class(self.adapter).touches_host(subject.success.config or subject.config):
            with pytest.raises(InvalidInput, match="only `reach apply`"):
                cast.configure(admin, **manifest)
            assert cast.configure(**manifest).changes
        else:
            assert cast.configure(admin, **manifest).changes

    def test_no_secret(self, subject, store, caplog):
        """Through the gate, as it is the adapter's caller that masks."""
        caplog.set_level(logging.INFO)
        leaks = {f"leak_{number}": case for number, case in enumerate(subject.leaks)}
        cases = {"success": subject.success, **leaks} | ({"refusal": subject.refusal} if subject.refusal else {})
        if refuses_logins := self.test_failed_authentication is not None:
            cases["wrong_credential"] = subject.success

        with closing(Gate(self.adapter, subject, cases)) as gate:
            envelopes = {name: gate.call(name) for name in cases}

        assert envelopes["success"]["status"] == "success", envelopes["success"]["error"]
        assert all(MASK in exact_json.dumps_text(envelopes[name]) for name in leaks), envelopes
        assert not refuses_logins or envelopes["wrong_credential"]["error"]["stage"] == "credential"
        visible = exact_json.dumps_text(envelopes) + everything_stored() + caplog.text
        credentials = [subject.credential, refuses_logins and wrong_credential(subject)]
        for secret in [credential["secret"] for credential in credentials if credential]:
            forms = (secret, quote(secret, safe=""), base64.b64encode(secret.encode()).decode())
            assert not [form for form in forms if exact_json.dumps_text(form)[1:-1] in visible]

    def test_echoed_secret(self, subject, driver):
        """Without the gate the secret shows, so `test_no_secret` has something to hide."""
        adapter = driver.adapter(subject.config)
        known = [MASK, *adapter.secrets_on_the_wire(driver.login(adapter, subject.credential))]

        assert subject.leaks
        for case in subject.leaks:
            said = str(vars(driver.outcome(case)))
            assert any(form in said for form in known), said


def _was_sent_once(error, case, driver, before):
    assert error.may_have_acted is not case.undone, repr(error)
    if driver.subject.received:
        assert wait_until(lambda: driver.received() - before, PATIENCE, "the request to arrive") == 1


def _round_trip(driver, case, value):
    """What comes back, or the value itself if it was rightly refused."""
    case, before = replace(case, params=case.params | {"value": value}), driver.received()
    if value not in case.refuses:
        return case.pick(driver.reply(case).value)
    assert (driver.error(case).code, driver.received()) == ("invalid_params", before), value
    return value
