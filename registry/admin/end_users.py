from django.contrib import admin
from django.utils.translation import gettext_lazy as _

from registry.admin.fields import Choices, person_choices
from registry.admin.kinds import KindAdmin
from registry.models import EndUser


@admin.register(EndUser)
class EndUserAdmin(KindAdmin):
    introduction = _("Those for whom agents act. A user who is not listed here has no groups, and level 1.")
    list_display = ("user_id", "group_names", "level", "person", "switch")
    list_filter = ("enabled",)
    search_fields = ("user_id", "person__username")
    fieldsets = ((None, {"fields": ("user_id", "groups", "level", "enabled", "person")}),)
    help_texts = {
        "user_id": _("As calls give it in context.user_id. It cannot be changed later."),
        "groups": _("One a line. A grant to group:NAME covers everyone in the group."),
        "level": _("1 to 10. Risk is higher below 2 for confidential and financial data, and below 3 for restricted."),
        "enabled": _("Turning this off stops every call for this user, including those that are waiting."),
        "person": _("Their login here, if they have one. Nobody can approve a call that was made for them."),
    }

    def choices_for(self, name: str) -> Choices | None:
        return person_choices() if name == "person" else super().choices_for(name)

    @admin.display(description=_("groups"))
    def group_names(self, user: EndUser) -> str:
        return ", ".join(user.groups)
