from importlib import import_module

from django.apps import apps
from django.contrib.auth.tokens import PasswordResetTokenGenerator

from registry.access.people import save_person
from registry.accounts.sessions import link_tokens, use_current_signing_key
from tests.support import cast


class ReleasedTokens(PasswordResetTokenGenerator):
    """As the first release made them, for someone whose logins were never ended."""

    key_salt = link_tokens.key_salt

    def _make_hash_value(self, user, timestamp):
        return f"0:{super()._make_hash_value(user, timestamp)}"


def test_an_unused_invitation_survives_the_upgrade(store):
    use_current_signing_key()
    people = [save_person(cast.HOST, "bob", email="bob@example.com"), save_person(cast.HOST, "eve")]
    tokens = [ReleasedTokens().make_token(person) for person in people]

    import_module("registry.accounts.migrations.0002_submissions_and_link_salt").keep_unused_links(apps, None)

    assert all(map(link_tokens.check_token, people, tokens))
