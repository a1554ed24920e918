"""The shape of a format."""

from typing import ClassVar

from reach_base.deadline import Deadline
from registry.adapters.base import Adapter, Config, Login
from registry.importers.operations import Description
from registry.importers.sources import Source


class Format:
    """Describes the services of one adapter, from a file, by asking a running one, or both.

    Every format is loaded to recognise a file, so each imports its adapter and driver only inside `read` and
    `discover`. Those raise `InvalidInput` for a description that is unusable as a whole.
    """

    adapter: ClassVar[str]
    # The files that it reads, for messages, such as "WSDL 1.1".
    files: ClassVar[str] = ""
    # Whether it has `discover`.
    asks: ClassVar[bool] = False
    # Whether an operation is a method and a path under the service's URL, with a place for each parameter.
    has_paths: ClassVar[bool] = False
    # The field of the service's config that holds its URL.
    address_field: ClassVar[str] = "base_url"
    # The fields of an endpoint that say which operation it is.
    identity_fields: ClassVar[tuple[str, ...]]
    # The fields of an endpoint that record the source's state, and so follow it whatever was edited.
    source_fields: ClassVar[tuple[str, ...]] = ()

    def recognises(self, source: Source) -> bool:
        return False

    def read(self, source: Source, config: Config) -> Description:
        """`config` is that of the service as it is now, and empty for a new one."""
        raise NotImplementedError

    def discover(self, adapter: Adapter, login: Login | None, deadline: Deadline) -> Description:
        """Ask the service, changing nothing. May raise an `AdapterError`. The caller masks secrets."""
        raise NotImplementedError
