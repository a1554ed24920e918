from registry.adapters.errors import ServiceFault


class InvalidResult(ServiceFault):
    """The service answered, and the answer is not what the capability promises. It holds nothing to be masked."""

    code = "invalid_result"
    transient = False
