"""The manual's links lead somewhere, and its manifests apply."""

import re

import pytest

from reach_base import exact_yaml
from registry.changes import apply_changes
from registry.manifests import export_manifest, items_of
from tests.support.cast import HOST, configure, http_service, refund_order
from tests.support.installation import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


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
