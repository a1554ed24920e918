from contextlib import closing
from dataclasses import replace

import pytest

from registry.adapters.files import ADAPTER
from tests.support.adapter_checks import service_problems
from tests.support.contract_calls import Driver
from tests.support.file_cases import FilesContract, listing, read, with_cases, write
from tests.support.file_servers import BUCKET, USER, run_s3
from tests.support.fronts import Front, run_front
from tests.support.gate_calls import calling, example_of
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import free_port
from tests.support.subjects import SECRET, Subject

pytest.importorskip("botocore")


def at(url):
    return {"root": f"s3://{BUCKET}/a root", "endpoint_url": url}


@pytest.fixture(scope="module")
def subject():
    with run_s3() as port, run_front(Front(port, b"PUT /")) as front:
        subject = Subject(
            config=at(f"http://127.0.0.1:{front.port}"),
            success=None,
            credential={"type": "access_key", "config": {"access_key_id": USER}, "secret": SECRET},
            received=lambda: front.requests,
            down=at(f"http://127.0.0.1:{free_port()}"),
            slow=replace(write("late", overwrite=True), during=front.hanging),
            dropped=replace(write("late", overwrite=True), during=front.dropping),
        )
        with closing(Driver(ADAPTER, subject)) as driver:
            yield with_cases(driver)


class TestContract(FilesContract):
    def test_a_listing_follows_the_servers_pages(self, driver, monkeypatch):
        monkeypatch.setattr("registry.adapters.files.s3._PAGE_KEYS", 2)
        for name in "abcde":
            driver.reply(write(f"paged/{name}"))

        assert [entry["name"] for entry in driver.reply(listing("paged")).value] == list("abcde")


def test_the_hosts_own_keys_are_never_used(subject, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)

    with closing(Driver(ADAPTER, replace(subject, credential=None))) as driver:
        assert "AccessDenied" in driver.error(subject.success).message


def test_neither_a_redirect_nor_an_entity_is_followed():
    with run_http_service() as service, closing(Driver(ADAPTER, Subject(at(service.url), None))) as driver:
        entity = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{service.url}/x">]><ListBucketResult>&x;</ListBucketResult>'
        service.on("GET", f"/{BUCKET}", Answer(body=entity))
        service.on("GET", f"/{BUCKET}/*", Answer(status=307, headers={"Location": "/x"}))

        assert [driver.error(case).code for case in (listing("a"), read("a"))] == ["unexpected_reply"] * 2
        assert len(service.requests) == 2


def test_a_root_says_where_the_signature_goes():
    assert ADAPTER.addresses({"root": "s3://books/in", "region": "eu-west-1"}) == [
        "https://books.s3.eu-west-1.amazonaws.com"
    ]
    assert ADAPTER.addresses({"root": "s3://a.b"}) == ["https://s3.us-east-1.amazonaws.com/a.b"]
    assert "s3://bucket" in service_problems("files", root="s3://books/../other")
    assert "link-local" in service_problems("files", **at("http://169.254.0.1"))


def test_the_manuals_example_runs(store, subject, monkeypatch):
    monkeypatch.setenv("S3_SECRET", SECRET)

    with calling(example_of("files", {"https://s3.internal": subject.config["endpoint_url"]})) as call:
        assert call("file_invoice", number="7", content="sku,qty\r\n")["result"] == {"path": "7.csv", "size": 9}
        assert call("read_invoice", number="7")["result"] == "sku,qty\r\n"


@pytest.mark.parametrize(("found", "puts"), [(200, 0), (404, 1), (403, 1), (503, 0)])
def test_a_server_that_ignores_if_none_match_replaces_no_file(found, puts):
    with run_http_service() as server, closing(Driver(ADAPTER, Subject(at(server.url), None))) as driver:
        server.on("HEAD", "/*", Answer(status=found))
        server.on("PUT", "/*", Answer())

        outcome = driver.outcome(write("a.csv"))

        assert len([each for each in server.requests if each.method == "PUT"]) == puts
        assert puts or (not outcome.may_have_acted and (outcome.code == "file_exists") == (found == 200))
