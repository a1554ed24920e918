from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest

from audit.admin.alerts import AlertAdmin
from audit.models import Alert
from registry.admin.base import person_of
from registry.ownership import owned_services
from registry.roles import is_admin, sees_everything


@admin.register(Alert)
class OwnedAlertAdmin(AlertAdmin):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Alert]:
        alerts = super().get_queryset(request)
        return alerts if sees_everything(request.user) else self.answerable(request, alerts)

    def answerable(self, request: HttpRequest, alerts: QuerySet[Alert]) -> QuerySet[Alert]:
        person = person_of(request)
        theirs = owned_services(person).filter(name=OuterRef("service"), created_at__lte=OuterRef("raised_at"))
        return alerts if is_admin(person) else alerts.filter(Exists(theirs))
