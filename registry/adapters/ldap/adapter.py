"""The LDAP adapter: binds to the directory, and runs one search."""

from reach_base.deadline import Deadline
from registry.adapters.base import Adapter, Attempt, Login, Reply
from registry.adapters.ldap import connection, search
from registry.adapters.ldap.settings import LdapSettings


class LdapAdapter(LdapSettings, Adapter):
    keeps_deadline = True

    def execute(self, attempt: Attempt) -> Reply:
        wanted = search.Search.of(attempt.endpoint, attempt.params)
        with connection.bound(self.config, attempt.login, attempt.deadline, self.limits.reply_bytes) as directory:
            return search.collect(directory, wanted, attempt.endpoint)

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        with connection.bound(self.config, login, deadline, self.limits.reply_bytes):
            pass
