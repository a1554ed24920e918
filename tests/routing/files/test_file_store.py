"""`/v1/files`, and what the store promises of the files in it."""

import socket

import httpx
import pytest
from django.test import override_settings

from reach_base.files.content import NewFile
from routing.calls.retention.erasure import erase_user
from routing.calls.retention.files import prune_files
from routing.files.forms import FormWriter
from routing.files.models import Chunk, Owner, StoredFile
from routing.files.reading import FileLost, find_files, open_file
from routing.files.writing import CHUNK_BYTES, MIN_BYTES, FileTooLarge, FileWriter, NoRoom, store_files
from tests.support.api import Api
from tests.support.cast import HOST
from tests.support.programs import wait_until
from tests.support.stored_files import SCAN, described, download, expire_all, upload

ANN, BOB = Owner(1, "ann"), Owner(1, "bob")


def keep(owner, content):
    return store_files(owner, [NewFile("a.bin", "", content)])[0]["file"]


def begin_upload(gateway, key, length):
    connected = socket.create_connection(("127.0.0.1", gateway.port), timeout=30)
    head = f"POST /v1/files HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}\r\n\r\n"
    connected.sendall(head.encode())
    return connected


@pytest.mark.parametrize("content", [b"", SCAN], ids=["empty", "chunks"])
def test_a_file_comes_back_as_it_was_stored_and_as_a_download(support, content):
    stored = upload(support, content, "März 1.pdf")

    assert (stored.http, stored.headers["Location"]) == (201, f"/v1/files/{stored['file']}")
    assert stored == described(stored, content, "März 1.pdf") | {"expires_at": stored["expires_at"]}
    fetched = download(support, stored)
    assert (fetched.content, fetched.headers["Content-Type"]) == (content, "application/pdf")
    assert fetched.headers["Content-Disposition"] == "attachment; filename*=utf-8''M%C3%A4rz%201.pdf"
    assert "sandbox" in fetched.headers["Content-Security-Policy"]


def test_a_body_of_unknown_length_is_taken_and_its_type_follows_from_its_name(support):
    stored = support.http.post("/v1/files?filename=a.png", content=iter([SCAN[:7], SCAN[7:]])).json()

    assert described(stored, SCAN, "a.png", "image/png").items() <= stored.items()
    assert download(support, stored).content == SCAN


def test_a_file_is_only_for_its_agent_and_user(gateway, support, stranger):
    anns, nobodys = upload(support, b"a", user_id="ann"), upload(support, b"b")
    as_ann = Api(gateway.url, support.post("/v1/tokens", {"user_id": "ann"})["token"])

    assert [download(as_ann, anns).content, download(support, anns, user_id="ann").content] == [b"a", b"a"]
    refused = [
        download(stranger, anns, user_id="ann"),
        download(support, anns, user_id="bob"),
        download(support, anns),
        download(as_ann, nobodys),
        stranger.http.delete(f"/v1/files/{nobodys['file']}"),
        download(support, {"file": "%00"}),
    ]
    assert {(each.status_code, each.json()["error"]["code"]) for each in refused} == {(404, "no_such_file")}
    assert download(as_ann, anns, user_id="bob").status_code == 403
    assert upload(Api(gateway.url, None), b"c").http == 401


def test_a_file_that_is_too_large_is_refused_before_its_body_is_sent(gateway, support):
    with begin_upload(gateway, support.key, 100 * 1024 * 1024 + 1) as connected:
        assert connected.recv(100).startswith(b"HTTP/1.1 413")
    assert not StoredFile.objects.exists()


def test_an_upload_that_breaks_off_leaves_nothing(gateway, support):
    with begin_upload(gateway, support.key, 2 * len(SCAN)) as connected:
        connected.sendall(SCAN)
        wait_until(Chunk.objects.exists)
        assert download(support, {"file": StoredFile.objects.get().pk}).status_code == 404
    wait_until(lambda: not StoredFile.objects.exists())


@pytest.mark.parametrize("content", [b"", SCAN + b"\r\n--"], ids=["empty", "chunks"])
def test_the_file_in_a_form_is_stored(support, content):
    stored = support.http.post("/v1/files?user_id=ann", files={"any": ("März.png", content, "application/pdf")}).json()

    assert described(stored, content, "März.png").items() <= stored.items()
    assert download(support, stored, user_id="ann").content == content


def test_a_bad_form_or_a_name_with_a_folder_is_refused_and_leaves_nothing(support):
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n' + SCAN
    cases = [
        ({"params": {"filename": "../a"}}, "no folder"),
        ({"files": {"one": SCAN, "two": b"a"}}, "one file"),
        ({"files": {"file": b"a"}, "data": {"user_id": "ann"}}, "no other field"),
        ({"content": part, "headers": form}, "no closing boundary"),
        ({"content": b"--b--\r\n", "headers": form}, "no file"),
        ({"content": part, "headers": {"Content-Type": "multipart/form-data"}}, "not the form"),
    ]

    for options, cause in cases:
        refused = support.http.post("/v1/files", **options)
        assert refused.status_code == 400 and cause in refused.json()["error"]["message"]
    assert not StoredFile.objects.exists()


@override_settings(REACH_MAX_STORED_FILE_BYTES=1000)
def test_a_form_is_stopped_at_the_limit_whether_or_not_it_announces_its_size(store):
    with pytest.raises(FileTooLarge):
        FormWriter(ANN, "", "multipart/form-data; boundary=b", len(SCAN))
    with pytest.raises(FileTooLarge):
        FormWriter(ANN, "", "multipart/form-data; boundary=b", None).write(SCAN)


def test_an_expired_file_is_gone_at_once_and_then_removed(support):
    old = upload(support)
    expire_all()
    new = upload(support, b"new")

    assert download(support, old).status_code == 404
    prune_files()
    assert set(Chunk.objects.values_list("file", flat=True)) == {new["file"]}
    assert support.http.delete(f"/v1/files/{new['file']}").status_code == httpx.codes.NO_CONTENT
    assert not StoredFile.objects.exists()


def test_erasing_a_user_removes_their_files(store):
    keep(ANN, SCAN)
    bobs = keep(BOB, b"b")

    erase_user(HOST, "ann")

    assert [row.pk for row in StoredFile.objects.all()] == [chunk.file_id for chunk in Chunk.objects.all()] == [bobs]


def test_content_and_name_are_encrypted_and_bound_to_their_rows(store):
    reference = store_files(ANN, [NewFile("salaries.csv", "", SCAN)])[0]["file"]
    row = StoredFile.objects.get()
    assert b"salaries" not in bytes(row.encrypted_description)
    assert not any(SCAN[:16] in bytes(chunk.encrypted) for chunk in Chunk.objects.all())

    Chunk.objects.filter(position=1).update(encrypted=Chunk.objects.get(position=0).encrypted)
    with pytest.raises(FileLost):
        list(open_file(row).pieces())
    StoredFile.objects.update(user="bob")
    assert find_files(BOB, [reference]) == {}


@override_settings(REACH_FILE_QUOTA_BYTES=4 * MIN_BYTES)
def test_a_user_has_half_of_the_agents_quota(store):
    keep(ANN, b"1"), keep(ANN, b"2")
    with pytest.raises(NoRoom, match="user's files"):
        keep(ANN, b"3")
    keep(ANN, b"2"), keep(BOB, b"1"), keep(BOB, b"2")
    with pytest.raises(NoRoom, match="agent's files"):
        keep(Owner(1, "cy"), b"1")
    keep(Owner(2, "ann"), b"1")
    assert StoredFile.objects.count() == 5


@pytest.mark.parametrize(
    ("setting", "error"), [("REACH_MAX_STORED_FILE_BYTES", FileTooLarge), ("REACH_FILE_QUOTA_BYTES", NoRoom)]
)
def test_a_file_of_unknown_size_is_stopped_at_a_limit_and_leaves_nothing(store, setting, error):
    with override_settings(**{setting: 3 * CHUNK_BYTES}), pytest.raises(error):
        writer = FileWriter(Owner(1, ""), "", "", None)
        for _ in range(4):
            writer.write(bytes(CHUNK_BYTES))
    assert not StoredFile.objects.exists()
