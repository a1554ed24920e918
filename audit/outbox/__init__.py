"""Messages that are stored with the change they announce, and delivered at least once afterwards."""

from audit.outbox.queue import withdraw

__all__ = ["withdraw"]
