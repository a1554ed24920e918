"""The manual's links lead somewhere, its manifests apply, and its lists are complete."""

import re

import pytest

from audit.alerts.kinds import KINDS
from docs.screenshots import IMAGES, SHOTS
from reach_base import exact_yaml
from registry.changes import apply_changes
from registry.manifests.files import export_manifest, items_of
from tests.support.cast import HOST, configure, http_service, refund_order
from tests.support.installation import CHECKOUT

DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", *sorted(DOCS.rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def linked(page, extension):
    return {(page.parent / path).resolve() for path in re.findall(rf"]\(([^):]+\.{extension})[#)]", page.read_text())}


def in_source(pattern):
    packages = ("reach_site", "routing", "approvals", "registry", "audit")
    paths = (path for package in packages for path in (CHECKOUT / package).rglob("*.py"))
    return {found for path in paths for found in re.findall(pattern, path.read_text())}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(
    "name", ["README.md", "docs/approvals.md", "docs/rules.md", "docs/identity.md", "docs/resilience.md"]
)
def test_the_manifests_on_a_page_apply(store, monkeypatch, name):
    route = {"service": "crm", "method": "POST", "path": "/refunds"}
    configure(services=[http_service("crm", "http://127.0.0.1:9")], capabilities=[refund_order(endpoint_config=route)])
    blocks = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / name).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        for variable in re.findall(r"secret_env: (\w+)", block):
            monkeypatch.setenv(variable, "a-secret")
        assert apply_changes(HOST, list(items_of(exact_yaml.load_all(block.encode())[0]))).changes
    assert configure(**export_manifest()).changes == []


def test_the_index_leads_to_every_page():
    listed = {path for index in (DOCS / "README.md", DOCS / "adapters/README.md") for path in linked(index, "md")}

    assert set(PAGES) - listed == {CHECKOUT / "README.md", DOCS / "README.md"}


def test_every_image_is_shown_and_is_one_that_the_script_takes():
    shown = {path for page in PAGES for path in linked(page, "png")}

    assert shown == set(IMAGES.iterdir()) == {IMAGES / name for name in SHOTS}


def test_the_manual_names_every_error_code():
    codes = in_source(r'(?:\bcode=|\bFailure\(\s*|error_reply\(\s*\d+,\s*)"(\w+)"')
    manual = "".join(page.read_text() for page in PAGES)

    assert codes and {code for code in codes if f"`{code}`" not in manual} == set()


def test_the_runbook_has_every_alert():
    rules = re.findall(r"- alert: (\w+)", (CHECKOUT / "deploy/prometheus-rules.yml").read_text())
    raised = in_source(r'(?:raise|new|call)_alert\(\s*"(\w+)"')
    rows = "".join(re.findall(r"^\| (.*?) \|", (DOCS / "runbook.md").read_text(), re.MULTILINE))

    assert re.findall(r"`(Reach\w+)`", rows) == rules
    assert raised and set(raised) <= KINDS.keys()
    assert [kind for kind in KINDS if f"`{kind}`" not in rows] == []
