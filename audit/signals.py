"""Tells the layers above what has become of entries and messages. Each is sent inside the transaction."""

from django.dispatch import Signal

# With `entry_ids`: their `user`, `subject`, `detail` and `summary` have just lost what they said about a person.
erased = Signal()

# With `position`: the entries up to and including it are about to be deleted, and can still be read.
pruned = Signal()

# With `delivery`: its receiver has accepted it.
delivered = Signal()
