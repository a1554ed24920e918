"""The search index. It is derived from the history, and holds no text."""

from django.db import models


class Posting(models.Model):
    """Which entries of one block have one term. See `audit.history.search.postings`, which also makes the ids."""

    # Removing an entry must find its rows without knowing what it said.
    block = models.IntegerField(db_index=True)
    bits = models.BigIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"a term of block {self.block}"


class Period(models.Model):
    """The times that a run of consecutive entries spans."""

    number = models.IntegerField(primary_key=True)
    earliest = models.DateTimeField()
    latest = models.DateTimeField()
    # A call that waited was requested well before its entry was written.
    earliest_request = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.earliest} to {self.latest}"
