from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from reach_base.pages.forms import LongTextField
from reach_base.pages.lists import badge_column
from registry.admin.kinds import KindAdmin
from registry.manifests.kinds.rules import VARIABLES
from registry.models import Rule


@admin.register(Rule)
class RuleAdmin(KindAdmin):
    introduction = _("Conditions that deny a granted call, or hold it for approval. A rule that fails denies.")
    list_display = ("name", "capability", "condition", badge_column("effect", _("effect")))
    list_filter = ("effect",)
    previews_notes = True
    search_fields = ("name", "description", "capability", "when")
    fieldsets = ((None, {"fields": ("name", "description", "capability", "when", "effect")}),)
    help_texts = {
        "description": _("The agent and the approvers are told this. They are not shown the condition."),
        "capability": _("A capability's name, where * matches any text, as in delete_*."),
    }

    def form_fields(self, request: HttpRequest, row: Rule | None) -> dict[str, forms.Field]:
        when = LongTextField(
            label=_("When"),
            rows=4,
            style="reach-code-input",
            initial=row and row.when,
            help_text=render_to_string("console/rule_help.html", {"variables": VARIABLES.items()}),
        )
        return super().form_fields(request, row) | {"when": when}

    @admin.display(description=_("when"))
    def condition(self, rule: Rule) -> str:
        return format_html("<code>{}</code>", Truncator(rule.when).chars(70))
