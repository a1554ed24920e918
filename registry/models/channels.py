from django.db import models
from django.utils.translation import gettext_lazy as _

from audit.fields import ExactJSONField
from registry.models.base import Named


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
