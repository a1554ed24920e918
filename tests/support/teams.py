"""Two teams with an owner each, an admin, and a publisher for the shop."""

from dataclasses import dataclass

import pytest

from reach_base.problems import InvalidInput
from registry.lifecycle.publishing import publish
from registry.lifecycle.review import reviews_of
from registry.models import Proposal
from registry.roles import Author
from tests.support import cast

SHOP_URL = "http://127.0.0.1:9/shop"
DEPOT_URL = "http://127.0.0.1:10/depot"
NEW_SECRET = "sk-depot-5a4b3c2d1e"


@dataclass
class Staff:
    admin: Author
    owner: Author
    outsider: Author
    publisher: Author


def two_teams(shop_url=SHOP_URL):
    roles = {"ann": "admin", "olga": "owner", "otto": "owner", "petra": "owner"}
    people = Staff(*(Author.of(cast.person(name, role)) for name, role in roles.items()))
    manifest = cast.shop_manifest(shop_url)
    manifest["teams"] = [{"name": "care", "members": ["olga", "petra"]}, {"name": "field", "members": ["otto"]}]
    manifest["services"] = [cast.http_service("shop", shop_url, team="care", publishers=["petra"])]
    cast.configure(**manifest)
    return people


@pytest.fixture
def staff(store):
    return two_teams()


def depot(url=DEPOT_URL):
    """A service that is not registered yet, with its credential and a capability."""
    route = {"service": "depot", "path": "/orders/{order_id}"}
    return {
        "services": [cast.http_service("depot", url)],
        "credentials": [cast.shop_key(name="depot-key", service="depot", secret=NEW_SECRET)],
        "capabilities": [cast.query_order(name="query_parcel", endpoint_config=route)],
    }


def waiting(*names):
    proposals = Proposal.objects.filter(status="pending")
    return list(proposals.filter(name__in=names) if names else proposals)


def opened(*names):
    """What a reviewer's page would carry."""
    return {review.proposal.pk: review.token for review in reviews_of(waiting(*names))}


def publish_now(author, *names):
    return publish(author, opened(*names))


def refusal(action, *arguments, **keywords):
    with pytest.raises(InvalidInput) as caught:
        action(*arguments, **keywords)
    return str(caught.value)
