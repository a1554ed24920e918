from reach_base.pages.display import page_url
from registry import callbacks
from registry.models import Agent
from registry.models.access import Callbacks
from tests.reach_site.console.visitor import errors, url
from tests.support import cast
from tests.support.receivers import SECRET

URLS = ["http://127.0.0.1:9/one", "http://127.0.0.1:9/two"]


def test_an_admin_registers_and_removes_addresses_and_no_page_shows_the_secret(admin):
    refused = admin.submit(page_url(Agent, "add"), name="support", callback_urls=URLS[0])
    assert "required" in errors(refused)["callback_secret"]

    pages = [admin.submit(page_url(Agent, "add"), name="support", callback_urls=URLS[0], callback_secret=SECRET).text]
    row = Agent.objects.get()
    pages += [admin.submit(url(row), callback_urls="\n".join(URLS)).text, admin.read(url(row, "history"))]
    pages.append(admin.read(url(row)))

    assert (Callbacks.objects.get().urls, callbacks.read_secret(Callbacks.objects.get())) == (URLS, SECRET)
    assert URLS[1] in pages[-1] and not [page for page in pages if SECRET in page]
    admin.submit(url(row), callback_urls="")
    assert not Callbacks.objects.exists()


def test_a_secret_from_the_form_replaces_that_of_a_variable(admin, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    cast.configure(agents=[{"name": "support", "callback_urls": URLS, "callback_secret_env": "HOOK_SECRET"}])
    other = "whsec_" + "A" * 32

    admin.submit(url(Agent.objects.get()), callback_secret=other)

    row = Callbacks.objects.get()
    assert (row.config, callbacks.read_secret(row)) == ({"callback_urls": URLS}, other)
