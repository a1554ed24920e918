import pytest

from registry.credentials.secrets import is_stale, read_secrets
from registry.models import Credential
from tests.reach_site.console.visitor import errors, url
from tests.support import cast

pytestmark = pytest.mark.usefixtures("teams")


def shop_key():
    return Credential.objects.get(name="shop-key")


def test_a_public_oauth_client_is_entered_with_its_refresh_token_and_expiry(admin):
    config = "{token_url: 'http://127.0.0.1:9/token', client_id: app, grant_type: refresh_token, client_auth: none}"
    fields = {"type": "oauth2", "config": config, "expires_at": "2020-01-01"}
    assert "required" in errors(admin.submit(url(shop_key()), **fields))["refresh_token"]
    page = admin.submit(url(shop_key()), **fields, refresh_token="first-refresh-token").text
    assert read_secrets(shop_key()) == {"refresh_token": "first-refresh-token"}
    assert "Expired" in page and "first-refresh-token" not in page + admin.read(url(shop_key()))


def test_the_guided_form_asks_where_a_ticket_goes_and_how_it_is_refused(admin):
    config = {"login_url": "http://127.0.0.1:9/login", "query": "access_token", "refused_when": "result.code == 7"}
    fields = {f"config.{name}": value for name, value in config.items()} | {"secret": "the-secret"}
    page = "/admin/register/services/shop/credential/?type=ticket"
    assert (
        "not valid CEL" in errors(admin.submit(page, **fields | {"config.refused_when": "=="}))["config.refused_when"]
    )
    admin.submit(page, **fields)
    assert config.items() <= Credential.objects.get(type="ticket").config.items()


def test_mappings_are_entered_one_a_line(admin):
    cast.configure(services=[cast.http_service("shop", "http://127.0.0.1:9", credentials_by="user")])
    admin.submit(url(shop_key()), mapped_to="support\r\ngroup:finance")
    assert shop_key().mapped_to == ["support", "group:finance"]


def test_editing_a_credential_that_follows_a_file_does_not_send_it_to_a_new_address(admin, tmp_path):
    (path := tmp_path / "key").write_text("from-the-file")
    cast.configure(credentials=[{"name": "shop-key", "service": "shop", "type": "bearer", "secret_file": str(path)}])
    cast.configure(services=[cast.http_service("shop", "http://127.0.0.1:9/elsewhere")])
    path.unlink()
    admin.submit(url(shop_key()), description="Edited")
    assert (shop_key().description, is_stale(shop_key())) == ("Edited", True)
    admin.submit(url(shop_key()), secret="typed-in")
    assert (shop_key().secret_file, is_stale(shop_key())) == ("", False)
