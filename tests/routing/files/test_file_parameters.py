"""A reference in a call's parameters."""

import base64
import hashlib
import hmac

import httpx
import pytest
from jsonschema import validate

from audit.models import Entry
from registry.models import Credential
from registry.snapshot.file_params import NOTE
from routing.calls.retention.files import prune_files
from routing.files.models import Chunk, StoredFile
from tests.support.cast import configure, grant, shop_key
from tests.support.flows import step, workflow
from tests.support.programs import wait_until
from tests.support.stored_files import (
    SCAN,
    attach_scan,
    described,
    download,
    expire_all,
    fetch_scan,
    parts_of,
    serve_scan,
    tool,
    upload,
)

TEXT = {"type": "string"}
BASE64 = TEXT | {"contentEncoding": "base64", "pattern": "^[A-Za-z0-9+/=]*$"}
ENCODED = base64.b64encode(SCAN).decode()


def test_a_download_is_uploaded_by_its_reference_its_description_or_under_another_name(support, shop):
    configure(capabilities=[fetch_scan(), attach_scan()])
    serve_scan(shop, headers={"Content-Type": "application/pdf", "Content-Disposition": 'inline; filename="scan.pdf"'})
    file = support.call("fetch_scan")["result"]

    for given in (file["file"], file, {"file": file["file"], "filename": "b.pdf"}):
        assert support.call("attach_scan", {"scan": given, "note": "é"})["status"] == "success"

    note = ("note", None, "text/plain", "é".encode())
    names = ("scan.pdf", "scan.pdf", "b.pdf")
    assert list(map(parts_of, shop.requests[1:])) == [[("scan", name, "application/pdf", SCAN), note] for name in names]
    assert Entry.objects.filter(kind="call").latest("pk").summary["params"]["scan"]["filename"] == "b.pdf"


def test_a_binary_body_is_the_file_and_its_signature_covers_it(support, shop):
    endpoint = {"body_format": "binary", "params": {"body": {"in": "whole_body"}}}
    signing = {"string_to_sign": "{body_digest}.{body}", "signature_header": "X-Signature"}
    configure(delete=Credential.objects.all())
    credential = shop_key(name="signing", type="hmac", secret="a signing key", config=signing)
    configure(capabilities=[tool("put", {"body": TEXT}, endpoint)], credentials=[credential])

    support.call("put", {"body": upload(support)["file"]})

    [sent] = shop.requests
    assert (sent.body, sent.headers["Content-Type"]) == (SCAN, "application/pdf")
    message = f"{hashlib.sha256(SCAN).hexdigest()}.".encode() + SCAN
    assert sent.headers["X-Signature"] == hmac.new(b"a signing key", message, "sha256").hexdigest()


LABELLED = {"type": "object", "properties": {"encoding": {"const": "base64"}, "data": TEXT}}
FIELDS = {
    "encoding": ("content", BASE64, ENCODED),
    "format": ("content", TEXT | {"format": "byte"}, ENCODED),
    "words": ("content", TEXT | {"description": "content must be base64 encoded"}, ENCODED),
    "name": ("image_base64", TEXT, ENCODED),
    "url": ("raw", TEXT | {"description": "In base64url."}, base64.urlsafe_b64encode(SCAN).decode()),
    "labelled": ("blob", LABELLED, {"encoding": "base64", "data": ENCODED}),
}


@pytest.mark.parametrize(("name", "schema", "expected"), FIELDS.values(), ids=FIELDS)
def test_a_base64_field_at_any_depth_takes_a_reference_and_is_listed_so(support, shop, name, schema, expected):
    items = {"type": "array", "items": {"type": "object", "properties": {name: schema}}}
    configure(capabilities=[tool("commit", {"files": items})])
    file = upload(support)
    params = {"files": [{name: file["file"]}]}

    listed = next(each for each in support.get("/v1/tools")["tools"] if each["name"] == "commit")["input_schema"]
    validate(params, listed)
    assert listed["properties"]["files"]["items"]["properties"][name]["description"].endswith(NOTE)
    assert support.call("commit", {"files": [*params["files"], {name: dict(file)}]})["status"] == "success"
    assert shop.requests[0].json() == {"files": [{name: expected}] * 2}


def test_a_reference_that_cannot_be_used_is_refused_before_anything_is_sent(support, stranger, shop):
    small = tool("small", {"content": BASE64 | {"maxLength": 1000}})
    flow = workflow(step("fetch_scan"), step("attach_scan", params={"scan": "${input.scan}"}))
    configure(capabilities=[attach_scan(), fetch_scan(), small], workflows=[flow], grants=[grant(resource="*/*")])
    expired = upload(support, b"a")["file"]
    expire_all()
    own, anns, theirs = upload(support)["file"], upload(support, b"a", user_id="ann"), upload(stranger, b"a")
    cases = [
        *(("attach_scan", {"scan": each}, "is no file of") for each in (expired, anns, theirs["file"], own[:-1])),
        ("flow", {"scan": theirs["file"]}, "is no file of"),
        ("attach_scan", {"note": own}, "note: takes no file"),
        ("attach_scan", {"scan": {"file": own, "filename": "../x"}}, "no folder"),
        ("attach_scan", {"scan": own, "note": []}, "note: "),
        ("small", {"content": own}, "at most 750 bytes"),
    ]

    for name, params, cause in cases:
        refused = support.call(name, params)
        assert refused.outcome == (422, "failed", "invalid_params") and cause in refused["error"]["message"]
    assert shop.requests == []


def test_text_that_only_looks_like_a_reference_stays_text(support, stranger, shop):
    configure(capabilities=[attach_scan()])
    theirs = upload(stranger, b"a")["file"]

    support.call("attach_scan", {"note": theirs})

    assert parts_of(shop.requests[0])[0][3] == theirs.encode()


def test_a_rule_sees_a_files_size(support, shop):
    rule = {"name": "small-scans", "capability": "attach_scan", "when": "params.scan.size > 1000", "effect": "deny"}
    configure(capabilities=[attach_scan()], rules=[rule])

    assert [support.call("attach_scan", {"scan": upload(support, each)}).http for each in (SCAN, b"a")] == [403, 200]


def test_the_duplicate_guard_knows_a_file_by_its_content(support, shop):
    configure(capabilities=[attach_scan(requires_approval=True)])

    replies = [support.call("attach_scan", {"scan": upload(support, each)["file"]}) for each in (b"a", b"a", b"b")]

    assert [reply.outcome[2] for reply in replies] == [None, "duplicate_write", None]


def test_a_repeat_learns_its_outcome_after_the_file_has_gone(support, shop):
    configure(capabilities=[attach_scan()])
    params = {"scan": upload(support, b"a")["file"]}
    first = support.call("attach_scan", params, request_id="1")
    expire_all()
    prune_files()

    assert support.call("attach_scan", params, request_id="1")["task_id"] == first["task_id"]
    assert len(shop.requests) == 1


def test_an_approver_opens_the_file_which_outlives_its_expiry_until_the_call_has_run(support, shop, approver):
    configure(capabilities=[attach_scan(requires_approval=True)])
    file, other = upload(support), upload(support, b"other")
    waiting = support.call("attach_scan", {"scan": file["file"]})
    assert support.http.delete(f"/v1/files/{file['file']}").status_code == 204
    ann, path = approver(), f"/v1/approvals/{waiting['task_id']}/files/"
    assert ann.http.get(path + other["file"]).status_code == 404
    expire_all()
    prune_files()

    [request] = ann.queue()
    assert request["files"] == [request["params"]["scan"]] == [described(file)]
    opened = ann.http.get(path + file["file"])
    assert (opened.content, opened.headers["Content-Type"]) == (SCAN, "application/octet-stream")
    assert approver("olga", "owner").http.get(path + file["file"]).status_code == 404
    ann.decide(waiting)
    assert support.finished(waiting)["status"] == "success"
    assert parts_of(shop.requests[0])[0][3] == SCAN
    assert ann.http.get(path + file["file"]).status_code == 404
    prune_files()
    assert not StoredFile.objects.exists()


def test_other_content_under_an_approved_reference_is_not_sent(support, shop, approver):
    configure(capabilities=[attach_scan(requires_approval=True)])
    waiting = support.call("attach_scan", {"scan": upload(support, b"a")["file"]})
    row = StoredFile.objects.get()
    # Even by someone who has the keys.
    Chunk.objects.update(encrypted=row.encrypt(0, b"b"))
    other = row.decrypt("description", row.encrypted_description).replace(row.description["sha256"].encode(), b"0")
    StoredFile.objects.update(encrypted_description=row.encrypt("description", other))

    approver().decide(waiting)

    assert support.finished(waiting).outcome == (200, "failed", "file_gone")
    assert shop.requests == []


def test_a_run_keeps_a_steps_file_for_a_later_step_that_waits(support, shop, approver):
    steps = step("fetch_scan"), step("attach_scan", params={"scan": "${fetch_scan}"})
    tools = [fetch_scan(), attach_scan(requires_approval=True)]
    again = step("again", "attach_scan", {"scan": "${fetch_scan.file}", "note": "${attach_scan.ok}x"})
    configure(capabilities=tools, workflows=[workflow(*steps, again)], grants=[grant(resource="*/*")])
    serve_scan(shop)
    run, ann = support.call("flow"), approver()

    for _ in range(2):
        [request] = wait_until(ann.queue)
        expire_all()
        prune_files()
        ann.decide(request)

    assert support.finished(run)["status"] == "success"
    assert [parts_of(request)[0][3] for request in shop.requests[1:]] == [SCAN, SCAN]


def test_a_damaged_chunk_stops_a_transfer_short_so_that_nobody_takes_it_for_the_file(support, shop):
    configure(capabilities=[attach_scan()])
    file = upload(support)
    Chunk.objects.filter(position=1).delete()

    with pytest.raises(httpx.RemoteProtocolError):
        download(support, file)
    reply = support.call("attach_scan", {"scan": file["file"]})

    assert reply["error"]["code"] == "file_gone"
    assert all(len(each.body) < int(each.headers["Content-Length"]) for each in shop.requests)


def test_an_endpoints_list_of_types_applies_to_a_stored_file(support, shop):
    endpoint = {"body_format": "binary", "params": {"body": {"in": "whole_body"}}, "file_types": ["image/*"]}
    configure(capabilities=[tool("put", {"body": TEXT}, endpoint)])
    pdf = upload(support, b"a")["file"]

    replies = [support.call("put", {"body": each}) for each in (pdf, {"file": pdf, "content_type": "image/png"})]

    assert [reply.http for reply in replies] == [422, 200]
    assert [request.headers["Content-Type"] for request in shop.requests] == ["image/png"]


def denying(when, capability="put"):
    return {"name": "limit", "capability": capability, "when": when, "effect": "deny"}


def outcomes_of(api, name, values):
    return [api.call(name, {"content": each}).outcome[2] for each in values]


@pytest.mark.parametrize("name", ["put", "flow"])
def test_a_rule_on_the_size_of_base64_judges_a_reference_alike(support, shop, name):
    flow = workflow(step("put", params={"content": "${input.content}"}))
    rule = denying("params.content != '' && size(params.content) > 1000", name)
    configure(capabilities=[tool("put", {"content": BASE64})], workflows=[flow], grants=[grant(resource="*/*")])
    configure(rules=[rule])
    contents = SCAN[:750], SCAN[:751]

    inline = outcomes_of(support, name, [base64.b64encode(each).decode() for each in contents])
    referred = outcomes_of(support, name, [upload(support, each)["file"] for each in contents])

    assert inline == referred == [None, "denied_by_rule"]
    assert len(shop.requests) == 2


def test_a_rule_that_looks_into_a_file_denies_it(support, shop):
    configure(capabilities=[tool("put", {"content": {"type": ["string", "object"], "contentEncoding": "base64"}})])
    file = upload(support, b"MZ!")["file"]
    conditions = [
        "params.content.startsWith('TVo')",
        "params.content in ['TVoh']",
        "type(params.content) == string && params.content.contains('TVo')",
        "has(params.content.data) && params.content.data.matches('^TVo')",
        "params.exists(name, params[name] == 'TVoh')",
    ]

    for when in conditions:
        configure(rules=[denying(when)])
        refused = support.call("put", {"content": file})
        assert refused.outcome[2] == "rule_error" and "content of a file" in refused["error"]["message"], when
    assert shop.requests == []


def test_a_rule_made_while_a_call_waits_sees_its_file_too(support, shop, approver):
    configure(capabilities=[tool("put", {"content": BASE64}, requires_approval=True)])
    waiting = support.call("put", {"content": upload(support)["file"]})
    configure(rules=[denying("size(params.content) > 1000")])

    approver().decide(waiting)

    assert support.finished(waiting).outcome[2] == "denied_by_rule"
    assert shop.requests == []


def test_a_workflow_is_judged_by_the_stored_file_and_not_by_what_its_caller_says(support, shop):
    small = step("attach_scan", params={"scan": "${input.content}"}, when="size(input.content) < 100")
    configure(capabilities=[attach_scan()], workflows=[workflow(small)], grants=[grant(resource="*/*")])
    configure(rules=[denying("params.content.size > 1000", "flow")])
    given = [upload(support, SCAN[:size]) | {"size": 1} for size in (1001, 1000, 10)]

    assert outcomes_of(support, "flow", given) == ["denied_by_rule", None, None]
    assert [parts_of(request)[0][3] for request in shop.requests] == [SCAN[:10]]
