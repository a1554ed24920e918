"""A binary reply becomes a stored file, and over MCP an image is a block."""

import base64
import gzip
from urllib.parse import quote

import pytest

from routing.files.models import StoredFile
from routing.files.writing import CHUNK_BYTES
from tests.support.cast import SHOP_SECRET, configure
from tests.support.descriptions import imported, openapi
from tests.support.http_service import CLOSE, Answer, run_http_service
from tests.support.mcp import Mcp
from tests.support.stored_files import PDF, SCAN, described, download, fetch_scan, serve_scan, tool


def blob(content, **about):
    return {"encoding": "base64", "data": base64.b64encode(content).decode(), **about}


@pytest.fixture(autouse=True)
def _tool(shop):
    configure(capabilities=[fetch_scan(retries=0)])


@pytest.mark.parametrize(
    ("body", "headers", "filename"),
    [
        (SCAN, {}, "file.pdf"),
        ([SCAN[:9], SCAN[9:]], {"Content-Disposition": "attachment; filename=a; filename*=UTF-8''%C3%A4.pdf"}, "ä.pdf"),
        (gzip.compress(SCAN), {"Content-Encoding": "gzip", "Content-Disposition": 'inline; filename="../a"'}, "a"),
        (SCAN, {"Content-Disposition": f'inline; filename="{quote(SHOP_SECRET, safe="")}"'}, "[redacted]"),
    ],
    ids=["plain", "chunked", "gzip", "secret name"],
)
def test_a_binary_reply_is_described_and_kept_for_its_caller(support, shop, body, headers, filename):
    serve_scan(shop, body, PDF | headers)

    file = support.call("fetch_scan", context={"user_id": "ann"})["result"]

    assert file == described(file, filename=filename)
    fetched = download(support, file, user_id="ann")
    assert fetched.content == SCAN and "shop" not in fetched.headers["Content-Disposition"]
    assert download(support, file).status_code == 404


def test_the_same_file_fetched_again_is_kept_once_for_each_caller(support, shop):
    serve_scan(shop)

    first, again, anns = (support.call("fetch_scan", context=each)["result"] for each in ({}, {}, {"user_id": "ann"}))

    assert first == again != anns
    assert StoredFile.objects.count() == 2


@pytest.mark.parametrize(
    ("length", "code"), [(100 * 1024 * 1024 + 1, "file_too_large"), (2 * len(SCAN), "no_answer")], ids=str
)
def test_a_reply_that_is_too_large_or_breaks_off_leaves_no_file(support, shop, length, code):
    shop.on("GET", "/fetch_scan", Answer(body=SCAN, headers=PDF | {"Content-Length": str(length)}, then=CLOSE))

    assert support.call("fetch_scan").outcome == (200, "failed", code)
    assert not StoredFile.objects.exists()


def test_a_file_that_holds_the_credential_is_withheld_and_its_write_is_known_to_stand(support, shop):
    configure(capabilities=[tool("print_label")])
    body = SCAN[: CHUNK_BYTES - 5] + SHOP_SECRET.encode() + SCAN
    shop.on("POST", "/print_label", Answer(body=body, headers=PDF))

    error = support.call("print_label")["error"]

    assert (error["code"], error["side_effect"]) == ("file_withheld", "applied")
    assert not StoredFile.objects.exists()


def test_a_tool_with_masks_gives_no_file(support, shop):
    configure(capabilities=[fetch_scan(mask=["salary"])])
    record = {"salary": 1, "slip": blob(b'{"salary": 1}', content_type="application/pdf")}
    shop.on("GET", "/fetch_scan", Answer(body=b'{"salary": 1}', headers=PDF), Answer(json=record))

    whole, inside = support.call("fetch_scan"), support.call("fetch_scan")

    assert whole.outcome == (200, "failed", "file_withheld")
    assert inside["result"] == {"salary": "[redacted]", "slip": None}
    assert "masks cannot look inside" in inside["meta"]["omitted"][0]
    assert not StoredFile.objects.exists()


def test_bytes_inside_a_result_become_files_unless_they_are_a_short_value(support, shop):
    rows = [{"id": blob(bytes([n]) * 16), "scan": blob(SCAN[: 2000 + n % 2])} for n in range(3)]
    shop.on("GET", "/fetch_scan", Answer(json=rows))

    result = support.call("fetch_scan")["result"]

    assert [row["id"] for row in result] == [row["id"] for row in rows]
    assert [download(support, row["scan"]).content for row in result] == [SCAN[:2000], SCAN[:2001], SCAN[:2000]]


@pytest.mark.parametrize("size", [15_000, 40_000])
def test_over_mcp_an_image_is_a_block_and_no_file_is_base64_in_text(gateway, support, shop, size):
    picture = b"\xff\xd8\xff" + SCAN[:size]
    content = ["A chart.", blob(picture, content_type="image/png"), blob(SCAN, content_type="application/pdf")]
    shop.on("GET", "/fetch_scan", Answer(json=content))
    mcp = Mcp(gateway.url, support.key)

    result = mcp.result("fetch_scan", context={"user_id": "ann"})

    text, image = result["content"]
    assert image == {"type": "image", "mimeType": "image/jpeg", "data": base64.b64encode(picture).decode()}
    assert len(text["text"]) < 1000 and len(str(result["structuredContent"])) < 1000
    later = mcp.result("reach_get_outcome", {"task_id": result["structuredContent"]["task_id"]})
    assert later["content"][1] == image


CSV = {"Content-Type": "text/csv; charset=latin-1", "Content-Disposition": 'attachment; filename="a.csv"'}


def test_a_named_text_is_the_result_and_also_a_file_unless_that_would_show_more(support, shop):
    serve_scan(shop, b"name\nZo\xeb\n", CSV)
    reply = support.call("fetch_scan")
    assert reply["result"] == "name\nZoë\n" and download(support, reply["meta"]["file"]).content == b"name\nZo\xeb\n"

    serve_scan(shop, f"key\n{SHOP_SECRET}\n", CSV)
    echoed = support.call("fetch_scan")
    configure(capabilities=[fetch_scan(summary_fields=["name"])])
    serve_scan(shop, b'{"name": "a", "salary": 1}', CSV | {"Content-Type": "application/json"})
    picked = support.call("fetch_scan")

    assert [echoed["result"], picked["result"]] == ["key\n[redacted]\n", {"name": "a"}]
    assert "file" not in echoed["meta"] | picked["meta"] and StoredFile.objects.count() == 1


def test_an_import_adds_a_download_that_follows_a_link_only_to_a_file_of_the_service(support, shop):
    schema = {"type": "object", "properties": {"id": {}, "download_url": {"type": "string"}}}
    about = {"200": {"description": "", "content": {"application/json": {"schema": schema}}}}
    paths = {"/scan": {"get": {"operationId": "getScan", "summary": "Get a scan", "responses": about}}}
    imported(openapi(paths), service="shop", base_url=shop.url, activate=True)
    shop.on("GET", "/files/1", Answer(body="<html>", headers=CSV | {"Content-Type": "text/html"}))
    shop.on("GET", "/users", Answer(json=["root"]))

    with run_http_service() as other:
        links = [f"{shop.url}/files/1", "/users", f"{other.url}/files/1", None]
        shop.on("GET", "/scan", *(Answer(json={"download_url": link}) for link in links))
        fetched, *refused = (support.call("downloadScan") for _ in links)

    assert download(support, fetched["result"]).content == b"<html>"
    assert shop.requests[1].headers["X-API-Key"] == SHOP_SECRET and other.requests == []
    assert {each.outcome for each in refused} == {(200, "failed", "unexpected_reply")}
    assert "root" not in refused[0].text


def test_a_download_that_is_redirected_to_a_signed_url_is_stored_too(support, shop):
    with run_http_service() as storage:
        storage.on("GET", "/scan.pdf", Answer(body=SCAN, headers=PDF))
        shop.on("GET", "/fetch_scan", Answer(status=302, headers={"Location": f"{storage.url}/scan.pdf?signature=1"}))

        file = support.call("fetch_scan")["result"]

    assert file == described(file)
