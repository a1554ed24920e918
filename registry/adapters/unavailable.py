"""Stands in for an adapter that cannot be used, so that only its own services fail, and say why."""

from typing import NoReturn

from reach_base.deadline import Deadline
from reach_base.schemas import object_schema
from registry.adapters.base import Adapter, Attempt, Config, Login
from registry.adapters.errors import NotSent


def stand_in(adapter: str, reason: str) -> type[Adapter]:
    class Unavailable(Adapter):
        name = adapter
        description = unavailable = f"the {adapter} adapter {reason}"
        service_schema = endpoint_schema = object_schema({})
        keeps_deadline = True

        @classmethod
        def addresses(cls, config: Config) -> list[str]:
            return []

        def execute(self, attempt: Attempt) -> NoReturn:
            self.probe(attempt.login, attempt.deadline)

        def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> NoReturn:
            raise NotSent(self.unavailable, code="adapter_unavailable", transient=False)

    return Unavailable
