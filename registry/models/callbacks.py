from django.db import models

from audit.fields import ExactJSONField
from registry.models.access import Agent


class Callbacks(models.Model):
    """Where an agent's calls may have their outcomes sent, and the secret that signs them."""

    agent = models.OneToOneField(Agent, models.CASCADE, primary_key=True, related_name="callbacks")
    # The agent's `callback_` fields, apart from the secret.
    config = ExactJSONField(default=dict)
    sealed_secret = models.BinaryField()
    secret_set_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"callbacks of {self.agent}"

    @property
    def urls(self) -> list[str]:
        return self.config.get("callback_urls", [])
