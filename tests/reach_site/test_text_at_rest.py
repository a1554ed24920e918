"""A copy of the database, or a backup, shows nothing of what calls said."""

import gzip
import json

from tests.support import cast
from tests.support.api import Api
from tests.support.http_service import Answer
from tests.support.programs import wait_until

ASKED, FILE, REFUSED, WISH = "qzasked", "qzdiary", "qzrefused", "qzwish"


def test_the_files_and_a_backup_show_no_text_of_a_call_and_the_history_still_does(embedded, service):
    embedded.apply(cast.shop_manifest(service.url))
    api = Api(embedded.url, embedded.key("support"))
    service.on("GET", "/orders/A2", Answer(status=409, json={"said": REFUSED}))
    service.on("GET", f"/orders/{ASKED}", Answer(json={"content": f"Dear {FILE}"}))
    embedded.start()
    api.call("query_order", {"order_id": ASKED})
    api.call("query_order", {"order_id": "A2"})
    api.post("/v1/route", {"query": f"the weather in {WISH}"})
    wait_until(lambda: embedded.rows("SELECT 1 FROM search_recentsearch"), what="the request to be indexed")
    backup = embedded.folder / "backup"
    embedded.run("backup", backup)

    files = b"".join(file.read_bytes() for file in embedded.folder.glob("home/reach.sqlite3*"))

    for copy in (files, gzip.decompress(backup.read_bytes())):
        assert b"query_order" in copy
        assert [word for word in (ASKED, FILE, REFUSED, WISH) if word.encode() in copy] == []
    found = json.loads(embedded.run("audit", "export", "--q", ASKED).stdout)
    assert found["summary"] == {"params": {"order_id": ASKED}, "result": {"content": f"Dear {FILE}"}}
