"""Secrets at rest: the master key, its rotation, and what a stored secret is bound to."""

import base64
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from reach_base.encryption import DecryptionFailed
from registry.credentials.secrets import is_stale, read_secret
from registry.models import Credential
from tests.support import cast
from tests.support.installation import master_key
from tests.support.payments import open_shop, paid_orders, pay
from tests.support.programs import wait_until
from tests.support.stored_files import download, upload


@contextmanager
def traffic(api, service):
    """Payments from before the block until after it, every one of which must succeed."""
    stopping, numbers = threading.Event(), itertools.count()

    def keep_paying():
        outcomes = set()
        while not stopping.wait(0.02):
            outcomes.add(pay(api, f"A{next(numbers)}").outcome)
        return outcomes

    def wait_for_more():
        seen = len(service.requests)
        wait_until(lambda: len(service.requests) > seen + 5, what="more payments")

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_paying) for _ in range(2)]
        try:
            wait_for_more()
            yield
            wait_for_more()
        finally:
            stopping.set()
    assert [caller.result() for caller in callers] == [{(200, "success", None)}] * 2
    assert len(paid_orders(service)) == next(numbers)
    assert {request.headers["X-API-Key"] for request in service.requests} == {cast.SHOP_SECRET}


def rotate_under_traffic(installation, api, service):
    earlier = api.call("query_order", cast.ORDER)
    sealed = installation.rows("SELECT sealed_secret FROM registry_credential")
    with traffic(api, service):
        assert "Credentials re-encrypted: 1." in installation.run("rotate-keys").stdout
    assert installation.rows("SELECT sealed_secret FROM registry_credential") != sealed
    return earlier


def history_is_authentic(installation):
    return "intact" in installation.run("audit", "verify").stdout and not installation.rows("SELECT 1 FROM audit_alert")


def test_an_embedded_store_moves_to_a_new_key_while_serving(embedded, service):
    api, key_file = open_shop(embedded, service), embedded.folder / "home/master.key"
    embedded.start()
    file = upload(api, b"a scan")
    earlier = rotate_under_traffic(embedded, api, service)
    embedded.kill()
    new, old = key_file.read_text().split()

    key_file.write_text(old)
    assert "holds only" in embedded.refuses("doctor")
    key_file.write_text(new)
    embedded.start()
    assert api.task(earlier)["result"] == {"ok": True}
    assert download(api, file).content == b"a scan"
    assert history_is_authentic(embedded)


def test_a_cluster_moves_to_a_new_key_once_every_process_has_it(cluster, service):
    api, old, new = open_shop(cluster, service), cluster.variables["REACH_MASTER_KEYS"], master_key()
    worker = cluster.start_worker()
    assert "is already in use" in cluster.refuses("rotate-keys")
    cluster.variables["REACH_MASTER_KEYS"] = f"{new},{old}"
    cluster.start_server()
    assert "REACH_MASTER_KEYS first: worker " in cluster.refuses("rotate-keys")
    worker.stop()
    cluster.start_worker()

    earlier = rotate_under_traffic(cluster, api, service)

    assert api.task(earlier)["result"] == {"ok": True}
    assert "holds only" in cluster.refuses("doctor", REACH_MASTER_KEYS=old)
    cluster.variables["REACH_MASTER_KEYS"] = new
    assert history_is_authentic(cluster)


def test_a_missing_or_wrong_key_is_an_error_and_never_a_new_key(embedded, service):
    open_shop(embedded, service)
    key_file = embedded.folder / "home/master.key"
    key, data_keys = key_file.read_text().strip(), embedded.rows("SELECT * FROM audit_datakey")

    key_file.unlink()
    assert f"{key_file} is missing or empty" in embedded.refuses("serve", "--port", embedded.port)
    assert "no new one is made" in embedded.refuses("rotate-keys")
    assert "REACH_MASTER_KEYS holds only" in embedded.refuses("export", REACH_MASTER_KEYS=master_key())
    garbled = embedded.refuses("export", REACH_MASTER_KEYS=key[:-4])
    assert "32 bytes in base64" in garbled and key[:-4] not in garbled
    assert not key_file.exists()
    assert embedded.rows("SELECT * FROM audit_datakey") == data_keys

    assert "shop-key" in embedded.run("export", REACH_MASTER_KEYS=key).stdout
    embedded.rows("DELETE FROM audit_datakey")
    assert "has lost its data keys" in embedded.refuses("export")


def test_the_database_files_hold_no_secret_and_no_key(embedded, service):
    api = open_shop(embedded, service)
    embedded.start()
    assert pay(api, "findable-order")["status"] == "success"
    master = (embedded.folder / "home/master.key").read_bytes().strip()

    stored = b"".join(file.read_bytes() for file in embedded.folder.glob("home/reach.sqlite3*"))

    assert b"findable-order" in stored  # As the request id.
    for secret in (cast.SHOP_SECRET.encode(), api.key.encode(), master, base64.b64decode(master)):
        assert secret not in stored and secret not in embedded.logs().encode()


def test_a_secret_cannot_be_read_from_another_row(shop):
    cast.configure(credentials=[cast.shop_key(name="reader", access="read", secret="read-only-secret")])
    Credential.objects.filter(name="reader").update(sealed_secret=Credential.objects.get(name="shop-key").sealed_secret)

    with pytest.raises(DecryptionFailed):
        read_secret(Credential.objects.get(name="reader"))


def test_a_secret_cannot_be_read_for_another_address(shop):
    moved = f"{shop.url}/elsewhere"
    outcome = cast.configure(services=[cast.http_service("shop", moved)])
    assert "unusable until its secret is given again" in outcome.notes[0]
    assert is_stale(Credential.objects.get())

    Credential.objects.update(addresses=[moved])

    with pytest.raises(DecryptionFailed):
        read_secret(Credential.objects.get())
