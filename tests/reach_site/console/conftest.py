"""Pytest may load this before Django is set up, so the fixtures import what they need."""

import pytest

# Nothing listens here, and these tests make no call.
NOWHERE = "http://127.0.0.1:9"


@pytest.fixture
def teams(store):
    """The shop belongs to olga's team. Everything with `vault` in its name belongs to another."""
    from tests.support import cast

    cast.configure(**cast.shop_manifest(NOWHERE))
    vault_route = {"service": "vault", "path": "/orders/{order_id}"}
    cast.configure(
        teams=[{"name": "care", "members": ["olga"]}, {"name": "vault-team"}],
        services=[
            cast.http_service("shop", NOWHERE, team="care"),
            cast.http_service("vault", NOWHERE, team="vault-team"),
        ],
        credentials=[cast.shop_key(name="vault-key", service="vault")],
        capabilities=[
            cast.query_order(name="open_vault", endpoint_config=vault_route),
            cast.query_order(name="shop_or_vault", endpoint_config=[vault_route | {"service": "shop"}, vault_route]),
        ],
    )


@pytest.fixture
def admin(store):
    from tests.reach_site.console.visitor import Visitor

    return Visitor("ann", "admin")


@pytest.fixture
def owner(teams):
    from tests.reach_site.console.visitor import Visitor

    return Visitor("olga", "owner")
