"""The login to the outbound proxy of a channel, or of an agent's callbacks. A service's is a credential."""

from collections.abc import Iterator
from dataclasses import dataclass

from reach_base.http.connection import proxy_login_problem
from reach_base.problems import InvalidInput, Problem
from registry.manifests.kinds import base
from registry.manifests.kinds.base import Document, WriteContext


@dataclass(frozen=True)
class ProxyLoginFields:
    """The fields that go with an entry's field `proxy`, which may have another name."""

    proxy: str

    @property
    def username(self) -> str:
        return f"{self.proxy}_username"

    @property
    def password(self) -> str:
        return f"{self.proxy}_password"

    @property
    def variable(self) -> str:
        return f"{self.password}_env"

    @property
    def settings(self) -> Document:
        """The schemas of the fields that are no secret."""
        return {self.username: {"type": "string", "maxLength": 200, "default": ""}, self.variable: base.VARIABLE}

    def problems(self, document: Document) -> Iterator[Problem]:
        for name in (self.username, self.password):
            if problem := proxy_login_problem(document.get(name, ""), is_username=name == self.username):
                yield Problem(name, problem)
        if document[self.username] and not document[self.proxy]:
            yield Problem(self.username, f"has no effect without {self.proxy}")
        if not document[self.username] and (self.password in document or document[self.variable]):
            yield Problem(self.username, "is required with a password")
        if self.password in document and document[self.variable]:
            yield Problem(self.password, f"cannot be given together with {self.variable}")

    def password_of(self, label: str, document: Document, earlier: Document, stored: str, context: WriteContext) -> str:
        """Give the password to store. One that was given for another proxy is not kept. Raises `InvalidInput`."""
        if not document[self.username]:
            return ""
        moved = document[self.proxy] != earlier.get(self.proxy)
        kept = "" if moved or document[self.variable] not in ("", earlier.get(self.variable)) else stored
        from_host = base.from_environment(label, document, self.password, context, bool(kept), proxy_login_problem)
        if moved and from_host == stored and context.unattended:
            cause = "holds the password of another proxy; to send it to this one, run `reach apply`"
            raise InvalidInput(Problem(self.variable, f"{document[self.variable]} {cause}"))
        if password := document.get(self.password) or from_host or kept:
            return str(password)
        needed = "must be entered again for another proxy" if stored and moved else "is required"
        raise InvalidInput(Problem(self.password, f"{needed}; in a manifest, name its variable in {self.variable}"))

    def from_form(self, document: Document) -> Document:
        """Drop the variable from a form's entry, where the form has replaced it or left it no use."""
        stays = document.get(self.username) and self.password not in document
        return {name: value for name, value in document.items() if stays or name != self.variable}
