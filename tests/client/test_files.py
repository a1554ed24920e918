"""Files through the client."""

import pytest
from reach_client import Refused

from tests.support.cast import configure
from tests.support.stored_files import SCAN, attach_scan, fetch_scan, parts_of, serve_scan


def test_a_file_is_uploaded_for_a_call_and_a_result_is_saved(connect, shop, tmp_path):
    configure(capabilities=[attach_scan(), fetch_scan()])
    serve_scan(shop)
    (scan := tmp_path / "scan.pdf").write_bytes(SCAN)
    ann = connect().with_context(user_id="ann")

    assert ann.call("attach_scan", {"scan": ann.upload(scan)}).ok
    saved = ann.download(ann.call("fetch_scan").result, tmp_path / "copy.pdf")

    assert parts_of(shop.requests[0]) == [("scan", "scan.pdf", "application/pdf", SCAN)]
    assert saved.read_bytes() == SCAN


def test_a_refusal_is_raised_and_leaves_the_path_as_it_was(connect, tmp_path):
    client = connect()
    file = client.upload(b"a", filename="a.txt")
    (kept := tmp_path / "kept").write_bytes(b"old")
    with (huge := tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(100 * 1024 * 1024 + 1)

    with pytest.raises(Refused, match="no such file"):
        client.with_context(user_id="bob").download(file["file"], kept)
    with pytest.raises(Refused, match="over the limit"):
        client.upload(huge)

    assert kept.read_bytes() == b"old" and set(tmp_path.iterdir()) == {kept, huge}


def test_a_calls_file_is_saved_whether_it_came_as_bytes_or_as_text(connect, shop, tmp_path):
    configure(capabilities=[fetch_scan()])
    client = connect()
    serve_scan(shop)
    assert client.download(client.call("fetch_scan"), tmp_path / "scan.pdf").read_bytes() == SCAN

    serve_scan(shop, b"name\nAnn\n", {"Content-Type": "text/csv", "Content-Disposition": "attachment; filename=a.csv"})
    export = client.call("fetch_scan")
    assert client.download(export, tmp_path / "rows.csv").read_bytes() == b"name\nAnn\n"

    for no_file in (export.result, {"id": 1}, None):
        with pytest.raises(ValueError, match="no stored file"):
            client.download(no_file, tmp_path / "other")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        client.download(export, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"scan.pdf", "rows.csv"}
