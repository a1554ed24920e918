"""Outside systems: services with their credentials and tokens, and notification channels."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from audit.fields import ExactJSONField
from registry.models.base import Named, Team


class Service(Named):
    class CredentialsBy(models.TextChoices):
        SHARED = "shared", _("Shared: every call uses the same")
        AGENT = "agent", _("By agent: each needs a mapping")
        USER = "user", _("By end user: each needs a mapping")

    adapter = models.CharField(max_length=64)
    config = ExactJSONField(default=dict)
    team = models.ForeignKey(Team, models.PROTECT, null=True, blank=True, related_name="services")
    enabled = models.BooleanField(default=True)
    rate_limit = ExactJSONField(null=True, blank=True)
    limits = ExactJSONField(null=True, blank=True)
    health_check = ExactJSONField(null=True, blank=True)
    credentials_by = models.CharField(_("credentials"), max_length=10, choices=CredentialsBy, default="shared")
    # Records name a service as text. Those from before this time are about an earlier one of the same name.
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta(Named.Meta):
        permissions = [
            ("approve_service", "Can approve calls to the service"),
            ("publish_service", "Can publish the service's capabilities"),
        ]


# Direct foreign keys, because guardian's generic rows outlive the object they were about.
class ServiceUserPermission(UserObjectPermissionBase):
    content_object = models.ForeignKey(Service, models.CASCADE, related_name="user_permissions")


class ServiceGroupPermission(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Service, models.CASCADE, related_name="group_permissions")


class Credential(Named):
    class Access(models.TextChoices):
        READ = "read", _("Reads only")
        WRITE = "write", _("Reads and writes")

    service = models.ForeignKey(Service, models.PROTECT, related_name="credentials")
    type = models.CharField(max_length=32)
    config = ExactJSONField(default=dict)
    access = models.CharField(max_length=5, choices=Access, default=Access.WRITE)
    mapped_to = ExactJSONField(default=list)
    secret_env = models.CharField(max_length=200, blank=True, editable=False)
    secret_file = models.TextField(blank=True, editable=False)
    refresh_token_env = models.CharField(max_length=200, blank=True, editable=False)
    private_key_env = models.CharField(max_length=200, blank=True, editable=False)
    sealed_secret = models.BinaryField()
    # The first refresh token and the private key, for a credential that has them besides its secret.
    sealed_extras = models.BinaryField(default=b"")
    secret_set_at = models.DateTimeField(null=True, editable=False)
    # The addresses that the secret was given for. It cannot be decrypted for any others.
    addresses = ExactJSONField(default=list, editable=False)
    expires_at = models.DateTimeField(null=True, blank=True)


class StoredToken(models.Model):
    """A credential's token or ticket. It is bookkeeping, so writing it does not move the registry's version."""

    credential = models.ForeignKey(Credential, models.CASCADE, related_name="tokens")
    slot = models.CharField(max_length=64)
    # A keyed digest of the secrets, config and addresses for which the token was issued, or refused.
    fingerprint = models.CharField(max_length=64, blank=True)
    sealed = models.BinaryField(default=b"")
    # Whether it holds a refresh token.
    refreshes = models.BooleanField(default=False)
    stored_at = models.DateTimeField(default=timezone.now)
    revision = models.BigIntegerField(default=0)
    leased_until = models.DateTimeField(null=True)
    failures = models.IntegerField(default=0)
    error = models.TextField(blank=True)
    transient = models.BooleanField(default=True)
    # With an error, null means never.
    retry_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["credential", "slot"], name="one_token_a_slot")]

    def __str__(self) -> str:
        return f"token of {self.credential}"


class Channel(Named):
    """Somewhere that notifications go."""

    class Type(models.TextChoices):
        EMAIL = "email", _("Email")
        SLACK = "slack", _("Slack")
        FEISHU = "feishu", _("Feishu or Lark")
        DINGTALK = "dingtalk", _("DingTalk")
        WECOM = "wecom", _("WeCom")
        WEBHOOK = "webhook", _("Signed webhook")

    type = models.CharField(max_length=16, choices=Type)
    enabled = models.BooleanField(default=True)
    events = ExactJSONField(default=list)
    # Names of services. Empty means all.
    services = ExactJSONField(default=list)
    # The manifest's other fields, apart from secrets.
    config = ExactJSONField(default=dict)
    sealed_secrets = models.BinaryField()
    secrets_set_at = models.DateTimeField(null=True, editable=False)
