"""What each release stored opens whole in this version, ten minutes after that release was stopped.

These tests use only commands, the API and the console. If one fails, mend the product or add a migration: a release's
data is never made again, and an expectation changes only with an upgrade step in the changelog.
"""

import gzip
import re
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from reach_base import exact_json, exact_yaml
from tests.support.api import Api
from tests.support.http_service import Answer
from tests.support.installation import CHECKOUT, TRANSPLANT, Installation, new_store
from tests.support.programs import wait_until
from tests.upgrade.company import (
    BANK_KEY,
    POST_KEY,
    SIGNING_SECRET,
    STATEMENT,
    URL,
    Console,
    authenticator_code,
    run_services,
)

RELEASES = Path(__file__).with_name("releases")
DOWNTIME_SECONDS = 600
TWO_STEP_PAGE, HOME_PAGE = "/admin/login/code/", "/admin/"


def data_on(*databases):
    folders = [folder for database in databases for folder in sorted(RELEASES.glob(f"*/{database}"))]
    return [pytest.param(folder, id=f"{folder.parent.name}-{folder.name}") for folder in folders]


class Site:
    """An empty installation of this version, with what the users of a release kept."""

    def __init__(self, data, reach, services):
        self.data, self.reach, self.services = data, reach, services
        self.facts = exact_json.loads(gzip.decompress((data / "facts.json.gz").read_bytes()))
        self.shift = self.facts["stopped_at"] + DOWNTIME_SECONDS - time.time()
        reach.variables |= {
            "REACH_TEST_CLOCK_SHIFT": str(self.shift),
            "REACH_TEST_FORWARD_TO": str(services.server.port),
        }
        if reach.store.postgres:
            reach.variables["REACH_MASTER_KEYS"] = self.facts["master_key"]
        else:
            (home := Path(reach.variables["REACH_HOME"])).mkdir(mode=0o700)
            (home / "master.key").touch(mode=0o600)
            (home / "master.key").write_text(self.facts["master_key"] + "\n")
        self.clerk, self.admin = self.api("agent"), self.api("ada")

    def put_store_in_place(self):
        self.reach.store.database().load(gzip.decompress((self.data / "store.gz").read_bytes()))

    def api(self, key):
        return Api(self.reach.url, self.facts["keys"][key])

    def before(self, name):
        """A call's envelope, as the release last gave it."""
        return self.facts["calls"][name]["envelope"]

    def repeat(self, name, **changes):
        return self.clerk.post("/v1/call", self.facts["calls"][name]["request"] | changes)

    def decide(self, task_id, approve=True, person="ada"):
        assert self.api(person).post(f"/v1/approvals/{task_id}/decision", {"approve": approve}).http == 200

    def resolve(self, task_id, applied):
        assert self.admin.post(f"/v1/tasks/{task_id}/resolution", {"applied": applied, "note": "Looked"}).http == 200

    def search(self, **filters):
        return [entry["task_id"] for entry in self.admin.get("/v1/admin/history", **filters)["entries"]]


@contextmanager
def empty_site(data, folder):
    with (
        run_services() as services,
        new_store(folder / "home", cluster=data.name == "postgres") as store,
        Installation(store, folder, [*TRANSPLANT, str(CHECKOUT / "manage.py")]) as reach,
    ):
        yield Site(data, reach, services)
        assert "Traceback" not in reach.logs()


def as_far_as(old, new):
    """`new`, without the fields that a later version has added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(value, new[name]) for name, value in old.items() if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def outcome_of(envelope):
    """Without the wording, which may improve."""
    error = envelope["error"] and (envelope["error"]["code"], envelope["error"]["side_effect"])
    return envelope["task_id"], envelope["status"], envelope["result"], error


def upstream_key_of(envelope):
    return f'"{envelope["task_id"]}"'


class WhatAlwaysHolds:
    """The tests share one running site, so each changes only calls of its own."""

    @pytest.fixture(scope="class")
    @classmethod
    def console(cls, site):
        with Console(site.reach.url) as browser:
            assert browser.log_in("ada") == TWO_STEP_PAGE
            code = authenticator_code(site.facts["two_step"]["key"], time.time() + site.shift)
            assert browser.submit(TWO_STEP_PAGE, code=code).url.path == HOME_PAGE
            yield browser

    def test_the_configuration_is_whole(self, site):
        [old], [new] = (
            exact_yaml.load_all(text.encode()) for text in (site.facts["manifest"], site.reach.run("export").stdout)
        )
        for section in ("services", "credentials", "capabilities"):
            new[section] = [entry for entry in new[section] if entry["name"] not in ("post", "post-key", "parcel")]

        assert as_far_as(old, new) == old

    def test_the_history_is_whole(self, site):
        old = site.facts["history"]

        new = [exact_json.loads(line) for line in site.admin.http.get("/v1/admin/history/export").content.splitlines()]

        assert as_far_as(old, new[: len(old)]) == old

    def test_the_history_can_be_searched(self, site):
        paid = site.before("paid")["task_id"]

        assert site.search(q="a-1001/2") == site.search(q="退款") == [paid]
        assert paid in site.search(user="emp-42", capability="pay", status="success")
        assert site.search(q="pin-73914620") == site.search(user="leaver") == []

    def test_a_call_is_found_by_when_it_was_requested(self, site):
        for old in (entry for entry in site.facts["history"] if entry["kind"] == "call"):
            [entry] = self.requests(site, task_id=old["task_id"])
            requested = datetime.fromisoformat(entry["requested_at"])
            assert entry["verified"] and timedelta(0) < datetime.fromisoformat(old["at"]) - requested < timedelta(
                hours=1
            )
            then = {"since": entry["requested_at"], "until": (requested + timedelta(microseconds=1)).isoformat()}
            assert entry["id"] in [each["id"] for each in self.requests(site, **then)]

    @staticmethod
    def requests(site, **filters):
        return site.admin.get("/v1/admin/history", view="requests", **filters)["entries"]

    def test_keys_work_as_they_did_and_credentials_are_sent(self, site):
        for key in ("agent", "latest", "personal"):
            assert site.api(key).call("balance", {"ref": key})["result"] == {"done": key}
            [request] = site.services.received("/bank/balance", key)
            assert request.headers["Authorization"] == f"Bearer {BANK_KEY}"
        assert site.api("personal").call("balance", {"ref": "other"}, context={"user_id": "emp-42"}).http == 403
        assert site.api("revoked").call("balance", {"ref": "other"}).http == 401
        assert site.services.received("/bank/balance", "other") == []

    def test_rules_still_deny(self, site):
        assert site.clerk.call("refund", {"ref": "fortune"}).outcome == (403, "denied", "denied_by_rule")

    def test_the_oauth_token_is_used_and_then_renewed_with_the_rotated_refresh_token(self, site):
        site.services.issue_tokens(2)
        site.services.server.on("GET", "/crm/customer", Answer(status=401), Answer(json={}))

        assert site.clerk.call("customer", {"ref": "again"})["status"] == "success"

        sent = [request.headers["Authorization"] for request in site.services.received("/crm/customer")]
        assert sent == ["Bearer access-token-1", "Bearer access-token-2"]
        [renewal] = site.services.received("/token")
        assert b"refresh_token=refresh-token-1" in renewal.body

    def test_a_recovery_code_logs_in(self, site):
        with Console(site.reach.url) as browser:
            assert browser.log_in("ada") == TWO_STEP_PAGE
            code = site.facts["two_step"]["recovery_codes"][0]
            assert browser.submit(TWO_STEP_PAGE, code=code).url.path == HOME_PAGE

    def test_an_authenticator_logs_in_and_the_alerts_are_there(self, site, console):
        assert "tip by clerk may or may not have been carried out" in console.read("/admin/audit/alert/")

    def test_a_pending_proposal_can_be_published_with_its_secret(self, site, console):
        chosen = re.findall(r'name="chosen" value="([^"]+)"', console.read("/admin/reviews/?q=post"))
        assert len(chosen) == 3 and site.clerk.call("parcel", {"ref": "early"}).http == 404

        console.submit("/admin/reviews/", chosen=chosen, publish="")

        assert site.clerk.call("parcel", {"ref": "P1"})["status"] == "success"
        assert site.services.received("/post/parcel")[0].headers["Authorization"] == f"Bearer {POST_KEY}"

    @pytest.mark.parametrize("name", ["paid", "tipped", "lost", "lost-tip", "lost-block", "twice-again", "resolved"])
    def test_an_old_request_id_gives_the_old_outcome_and_sends_nothing(self, site, name):
        request = site.facts["calls"][name]["request"]

        assert outcome_of(site.repeat(name)) == outcome_of(site.before(name))
        assert site.repeat(name, params={"ref": "other"}).outcome == (409, "failed", "request_id_conflict")
        assert site.services.received(f"/bank/{request['capability']}", request["params"]["ref"]) == []

    def test_the_request_id_of_an_erased_write_stays_retired(self, site):
        reply = site.clerk.post("/v1/call", site.facts["retired"]["request"])

        assert (reply.outcome, reply["error"]["side_effect"]) == ((409, "failed", "request_id_retired"), "applied")
        assert site.services.received("/bank/pay", "erased") == []

    @pytest.mark.parametrize("name", ["lost", "lost-tip"])
    def test_an_unknown_write_still_guards_against_its_repeat(self, site, name):
        """The tip leaves out a parameter that has a default, which 0.1.0 did not fill in."""
        reply = site.repeat(name, request_id=f"{name}-blindly")

        assert reply.outcome == (409, "failed", "duplicate_write")
        assert reply["error"]["task_id"] == site.before(name)["task_id"]

    @pytest.mark.parametrize("name", ["lost-block", "twice"])
    def test_an_unknown_idempotent_write_is_guarded_too(self, site, name):
        assert site.repeat(name, request_id=f"{name}-blindly").outcome == (409, "failed", "duplicate_write")
        assert site.services.received("/bank/block_card", name) == []

    def test_a_write_that_borrowed_its_upstream_key_stays_guarded_when_the_lender_is_resolved(self, site):
        site.resolve(site.before("twice")["task_id"], applied=False)

        reply = site.repeat("twice", request_id="twice-once-more")

        assert (reply.http, reply["error"]["task_id"]) == (409, site.before("twice-again")["task_id"])

    def test_an_unknown_write_can_be_resolved_and_then_made_again(self, site, console):
        task_id = site.before("to-resolve")["task_id"]
        [alert] = set(re.findall(r"/admin/audit/alert/\d+/change/", console.read(f"/admin/audit/alert/?q={task_id}")))
        assert all(button in console.read(alert) for button in ("Resolve the call", "Open the tool"))

        site.resolve(task_id, applied=False)

        assert "Cleared" in console.read(alert)
        assert site.repeat("to-resolve", request_id="anew")["status"] == "success"

    def test_a_cut_result_has_its_further_pages(self, site):
        page = site.before("cut")
        lines = list(page["result"])
        while page["meta"]["next"]:
            page = exact_json.loads(site.clerk.http.get(page["meta"]["next"]).raise_for_status().content)
            lines += page["result"]

        assert lines == STATEMENT

    def test_a_waiting_read_can_be_approved_and_then_runs(self, site):
        site.decide(site.before("held-read")["task_id"])

        assert site.clerk.finished(site.before("held-read"))["result"] == {"done": "held-read"}

    def test_a_waiting_callback_arrives_signed_and_with_its_id(self, site):
        def arrived():
            requests = site.services.received("/callback")
            return [each for each in requests if each.headers["webhook-id"] == site.facts["callback_id"]]

        [request] = wait_until(arrived, what="the callback")

        assert outcome_of(request.json()["data"]) == outcome_of(site.before("called-back"))
        sent_at = datetime.fromtimestamp(int(request.headers["webhook-timestamp"]), UTC)
        signature = Webhook(SIGNING_SECRET).sign(site.facts["callback_id"], sent_at, request.body.decode())
        assert request.headers["webhook-signature"] == signature

    def test_a_waiting_notice_arrives(self, site):
        task_id = site.before("undecided")["task_id"].encode()

        wait_until(lambda: any(task_id in each.body for each in site.services.received("/notices")), what="the notice")

    def test_the_history_verifies_against_the_old_checkpoint(self, site):
        (checkpoints := site.reach.folder / "checkpoints").write_text(site.facts["checkpoint"])

        assert site.reach.run("audit", "verify", "--checkpoints", checkpoints).returncode == 0


class WhatGoesOn(WhatAlwaysHolds):
    """Unlike a restore, an upgrade leaves unfinished writes as they were."""

    def test_the_last_vote_releases_a_write_exactly_as_it_was_shown(self, site):
        held = site.before("held")
        assert site.repeat("held", request_id="held-blindly").outcome == (409, "failed", "duplicate_write")

        site.decide(held["task_id"])

        assert site.clerk.finished(held)["status"] == "success"
        [request] = site.services.received("/bank/wire", "held")
        assert request.json() == site.facts["calls"]["held"]["request"]["params"]

    def test_a_paused_workflow_goes_on_and_repeats_no_step(self, site):
        run = site.before("paused")

        site.resolve(run["meta"]["waiting_for"][0]["task_id"], applied=True)

        site.clerk.reaches(run, "success")
        assert len(site.services.received("/bank/pay", "paused-charge-told")) == 1
        assert site.services.received("/bank/pay", "paused-charge") == site.services.received("/bank/book") == []

    def test_a_workflow_whose_step_is_rejected_undoes_what_the_release_did(self, site):
        run = site.before("abroad")

        site.decide(run["meta"]["waiting_for"][0]["task_id"], approve=False)

        site.clerk.reaches(run, "failed")
        assert len(site.services.received("/bank/refund", "abroad-charge")) == 1

    def test_queued_writes_wait_for_the_pause_to_end_and_keep_their_upstream_keys(self, site):
        assert site.clerk.task(site.before("queued"))["status"] == "queued"
        assert site.services.received("/depot/ship") == []

        site.reach.run("resume", "--service", "depot")

        for name in ("queued", "reserved-again"):
            assert site.clerk.finished(site.before(name))["status"] == "success"
        assert len(site.services.received("/depot/ship")) == 1
        # It repeats an unknown write, so under a key of its own the depot would act twice.
        [request] = site.services.received("/depot/reserve")
        assert request.headers["Idempotency-Key"] == upstream_key_of(site.before("reserved"))

    def test_the_schedule_catches_up_and_remembers_its_last_result(self, site):
        def ran_since():
            [schedule] = site.admin.get("/v1/admin/schedules")["schedules"]
            due_at = datetime.fromisoformat(schedule["last_run"]["due_at"])
            return due_at.timestamp() > site.facts["stopped_at"] and schedule["last_run"]["status"] == "success"

        wait_until(ran_since, what="a run of the schedule")

        # The outbox would have sent word of a change before this later message.
        later = site.clerk.call("balance", {"ref": "later"}, callback_url=f"{URL}/callback")["task_id"].encode()
        wait_until(lambda: any(later in each.body for each in site.services.received("/callback")))
        assert site.services.received("/changes") == []


class TestAStore(WhatGoesOn):
    @pytest.fixture(scope="class", params=data_on("sqlite", "postgres"))
    @classmethod
    def site(cls, request, tmp_path_factory):
        with empty_site(request.param, tmp_path_factory.mktemp("store")) as site:
            site.put_store_in_place()
            if site.reach.store.postgres:
                site.reach.run("migrate")
            site.reach.start()
            yield site

    def test_a_task_token_works_within_its_scope(self, site):
        assert site.api("token").call("balance", {"ref": "token"})["status"] == "success"
        assert site.api("token").call("pay", {"ref": "token"}).outcome == (403, "denied", "outside_token")


class TestAStoreWhoseKeysAreThenRotated(WhatGoesOn):
    @pytest.fixture(scope="class", params=data_on("sqlite"))
    @classmethod
    def site(cls, request, tmp_path_factory):
        with empty_site(request.param, tmp_path_factory.mktemp("rotated")) as site:
            site.put_store_in_place()
            site.reach.run("rotate-keys")
            site.reach.start()
            yield site

    def test_a_task_token_no_longer_works(self, site):
        assert site.api("token").call("balance", {"ref": "token"}).http == 401


class TestABackup(WhatAlwaysHolds):
    @pytest.fixture(scope="class", params=data_on("sqlite", "postgres"))
    @classmethod
    def site(cls, request, tmp_path_factory):
        with empty_site(request.param, tmp_path_factory.mktemp("backup")) as site:
            site.reach.run("restore", site.data / "reach.backup")
            site.reach.run("resume", "--writes")
            site.reach.start()
            yield site

    @pytest.mark.parametrize("name", ["held", "paused", "abroad", "queued", "reserved-again"])
    def test_what_was_unfinished_and_writes_is_unknown(self, site, name):
        assert site.clerk.task(site.before(name)).outcome == (200, "unknown", "restored")

    def test_the_schedule_is_there_with_its_last_run(self, site):
        [schedule] = site.admin.get("/v1/admin/schedules")["schedules"]

        assert schedule["name"] == "watch" and schedule["last_run"] and schedule["next_run_at"]
