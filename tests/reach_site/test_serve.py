import re
import signal

import httpx

from reach_base import exact_yaml
from tests.support import cast
from tests.support.api import Api


def login_page(installation, **headers):
    return httpx.get(f"{installation.url}/admin/login/", headers=headers, trust_env=False)


def test_the_first_start_says_what_to_do_next_and_leaves_nothing_in_the_working_folder(embedded):
    server = embedded.spawn("server", "serve", "--port", embedded.port)
    server.wait_for(embedded.is_ready)

    assert embedded.url in server.output()
    assert "reach user NAME --role admin" in server.output()
    assert f"Back up {embedded.folder}/home/master.key" in server.output()
    page = login_page(embedded)
    assert page.status_code == 200 and "Secure" not in page.headers["Set-Cookie"]
    assert login_page(embedded, Host="reach.example.com").status_code == 400
    assert "set REACH_PUBLIC_URL" in server.output()
    server.process.send_signal(signal.SIGINT)
    server.process.wait(30)
    assert sorted(path.name for path in embedded.folder.iterdir()) == ["home", server.log.name]

    embedded.run("user", "ann", "--role", "admin")
    assert "no admin" not in embedded.start_server().output()
    assert "Traceback" not in embedded.logs()


def test_a_second_server_can_take_neither_the_home_nor_the_port(embedded):
    embedded.start()

    assert "Another server is already using" in embedded.refuses("serve", "--port", 0)
    assert "Address already in use" in embedded.refuses("serve", "--port", embedded.port, REACH_HOME="second")
    assert embedded.is_ready()


def test_hosts_origins_cookies_and_links_follow_the_public_url(embedded):
    embedded.variables["REACH_PUBLIC_URL"] = "https://Reach.Example.com:443/"
    embedded.start()
    page = login_page(embedded, Host="reach.example.com")
    assert page.status_code == 200 and "Secure" in page.headers["Set-Cookie"]
    assert login_page(embedded, Host="other.example.com").status_code == 400

    def post_from(origin):
        """As a proxy that ends TLS would pass it on."""
        cookie = page.headers["Set-Cookie"].partition(";")[0]
        headers = {"Host": "reach.example.com", "Origin": origin, "Cookie": cookie}
        form = {"csrfmiddlewaretoken": re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]}
        return httpx.post(page.url, data=form, headers=headers, trust_env=False).status_code

    assert post_from("https://reach.example.com") == 200
    assert post_from("https://other.example.com") == 403
    assert "\nhttps://reach.example.com/" in embedded.run("user", "ann", "--role", "admin").stdout


def test_watch_applies_good_edits_and_keeps_serving_through_bad_ones(embedded, service):
    folder = embedded.folder / "manifests"
    folder.mkdir()
    (folder / "shop.yaml").write_text("agent: []")
    assert "did you mean 'agents'?" in embedded.refuses("serve", "--port", embedded.port, "--watch", folder)
    (folder / "shop.yaml").write_text(exact_yaml.dump(cast.shop_manifest(service.url)))
    server = embedded.start_server("--watch", folder)
    api = Api(embedded.url, embedded.key("support"))

    (folder / "new.yaml").write_text(exact_yaml.dump(cast.query_order(name="added", retrys=1)))
    server.wait_for(lambda: "new.yaml: retrys: is not a known field; did you mean 'retries'?" in server.output())
    assert api.tool_names() == ["query_order", "refund_order"]

    (folder / "new.yaml").write_text(exact_yaml.dump(cast.query_order(name="added", retries=1)))
    server.wait_for(lambda: "+ capability added" in server.output())
    assert api.call("added", cast.ORDER)["status"] == "success"
    assert server.output().count("were not applied") == 1


def test_watch_revokes_a_deleted_grant_and_leaves_unedited_entries_alone(embedded, service):
    path, manifest = embedded.folder / "manifests" / "shop.yaml", cast.shop_manifest(service.url)
    path.parent.mkdir()
    path.write_text(exact_yaml.dump(manifest | {"grants": [cast.grant(), cast.grant("stranger")]}))
    server = embedded.start_server("--watch", path.parent)
    support, stranger = (Api(embedded.url, embedded.key(agent)) for agent in ("support", "stranger"))
    embedded.apply({"agents": [{"name": "support", "enabled": False}]})

    path.write_text(exact_yaml.dump(manifest))

    server.wait_for(lambda: "- grant allow stranger" in server.output())
    assert [api.call("query_order", cast.ORDER).outcome[2] for api in (support, stranger)] == [
        *("agent_disabled", "not_granted")
    ]
