"""Tools' vectors, and what is learned from searches."""

from django.db import models
from django.utils import timezone

from audit.fields import EncryptedTextField, ExactJSONField, InternalModel
from registry.models import Capability


class ToolVector(InternalModel):
    capability = models.OneToOneField(Capability, models.CASCADE, primary_key=True, related_name="+")
    # A digest of the model and the texts that gave it.
    source = models.CharField(max_length=64)
    vector = models.BinaryField()


class RecentSearch(InternalModel):
    """A search from the history, kept while a call may follow it, and longer if people can learn from it."""

    entry_id = models.BigIntegerField(primary_key=True)
    at = models.DateTimeField()
    agent = models.TextField()
    user = models.TextField(blank=True)
    trace_id = models.TextField()
    # As redacted in the history.
    text = EncryptedTextField()
    # The same for requests with the same words, which the database cannot tell from the encrypted text.
    digest = models.CharField(max_length=64, default="")
    # The names of its best candidates.
    candidates = ExactJSONField(default=list)
    missed = models.BooleanField()
    followed = models.BooleanField(default=False)
    # Whether someone has made an example of it, so that it no longer needs attention.
    answered = models.BooleanField(default=False)

    class Meta(InternalModel.Meta):
        indexes = [
            models.Index(fields=["missed", "at"], name="search_by_outcome"),
            models.Index(fields=["trace_id"], name="search_by_trace"),
            models.Index(fields=["digest"], name="search_by_words"),
        ]

    def __str__(self) -> str:
        return self.text


class SearchedTool(InternalModel):
    """How one tool fared in a search. It lets a tool's requests be read without reading everyone else's."""

    class Outcome(models.TextChoices):
        # It came first, and was then called.
        FOUND = "found"
        # It was called, although another tool came first.
        OUTRANKED = "outranked"
        # No tool fitted or could be chosen, and this one came near.
        MISSED = "missed"

    # `learning` deletes these rows first. A cascade would make Django load and decrypt each search that it deletes.
    search = models.ForeignKey(RecentSearch, models.DO_NOTHING, related_name="tools", db_index=False)
    capability = models.ForeignKey(Capability, models.CASCADE, related_name="+", db_index=False)
    outcome = models.CharField(max_length=10, choices=Outcome)
    # The first is 1.
    place = models.PositiveSmallIntegerField()

    class Meta(InternalModel.Meta):
        constraints = [models.UniqueConstraint(fields=["search", "outcome", "place"], name="searched_tool_once")]
        indexes = [
            models.Index(fields=["capability", "outcome", "search"], name="searches_of_tool"),
            models.Index(fields=["outcome", "search"], name="searches_by_outcome"),
        ]


class SuggestedExample(InternalModel):
    capability = models.ForeignKey(Capability, models.CASCADE, related_name="+")
    # Blank once someone has decided. The digest stays, so that they are not asked again.
    text = EncryptedTextField(blank=True)
    digest = models.CharField(max_length=64)
    # The search that first gave it. None if a model wrote it.
    entry_id = models.BigIntegerField(null=True, db_index=True)
    times = models.PositiveIntegerField(default=1)
    at = models.DateTimeField(default=timezone.now)

    class Meta(InternalModel.Meta):
        constraints = [models.UniqueConstraint(fields=["capability", "digest"], name="suggested_once")]

    def __str__(self) -> str:
        return self.text


class Drafting(InternalModel):
    """Says that a model has been asked for this tool's examples."""

    capability = models.OneToOneField(Capability, models.CASCADE, primary_key=True, related_name="+")


class SearchTally(InternalModel):
    """How many alike searches there have ever been."""

    via = models.CharField(max_length=10)
    strategy = models.CharField(max_length=10)
    verdict = models.CharField(max_length=10)
    latency_bucket = models.SmallIntegerField()
    searches = models.BigIntegerField(default=0)
    total_ms = models.BigIntegerField(default=0)
    shown_tokens = models.BigIntegerField(default=0)
    whole_list_tokens = models.BigIntegerField(default=0)

    class Meta(InternalModel.Meta):
        constraints = [
            models.UniqueConstraint(fields=["via", "strategy", "verdict", "latency_bucket"], name="search_tally_once")
        ]
