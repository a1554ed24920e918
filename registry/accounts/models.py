"""The tables of logins."""

from django.conf import settings
from django.db import models
from django.utils import timezone


class Generation(models.Model):
    """A counter that ends a person's sessions and password links when it is raised. No row means 0."""

    person = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="+")
    number = models.PositiveIntegerField(default=0)
    # Signed into a password link. Each new link replaces it, which ends the one before.
    link_salt = models.TextField(default="")

    def __str__(self) -> str:
        return f"generation {self.number} of {self.person}"


class Authenticator(models.Model):
    """A person's TOTP secret and recovery codes. It exists while they have two-step login on."""

    person = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="+")
    # Encrypted, and bound to the person.
    sealed_secret = models.BinaryField()
    # The time step of the last code that was accepted. Only later ones will be.
    last_step = models.BigIntegerField()
    recovery_digests = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"authenticator of {self.person}"


class SsoIdentity(models.Model):
    """Who a person is at the single sign-on provider."""

    person = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="sso")
    issuer = models.TextField()
    subject = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_person_an_identity")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


class GuessCount(models.Model):
    """How much of an `Allowance` is spent in its current period."""

    # A keyed digest, since what was typed as a name may be a password.
    key = models.CharField(max_length=64, primary_key=True)
    count = models.PositiveIntegerField(default=0)
    ends_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"{self.count} guesses until {self.ends_at}"


class Submission(models.Model):
    """A form that has been sent, so that sending it again does nothing."""

    # A digest of the form, its random token included.
    name = models.CharField(max_length=64, primary_key=True)
    # Null until the form has been handled, then encrypted, then empty.
    answer = models.BinaryField(null=True)
    updated_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return f"submission at {self.updated_at}"
