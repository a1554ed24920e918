"""The ranges of days that pages offer as shortcuts, in the viewer's time zone."""

from datetime import date, timedelta
from typing import NamedTuple

from django.utils import timezone
from django.utils.translation import gettext as _


class Days(NamedTuple):
    label: str
    first: date
    last: date


def shortcuts() -> dict[str, Days]:
    today = timezone.localdate()
    yesterday, end_of_last_month = today - timedelta(days=1), today.replace(day=1) - timedelta(days=1)
    return {
        "today": Days(_("Today"), today, today),
        "yesterday": Days(_("Yesterday"), yesterday, yesterday),
        "week": Days(_("Last 7 days"), today - timedelta(days=6), today),
        "month": Days(_("Last 30 days"), today - timedelta(days=29), today),
        "last-month": Days(_("Last month"), end_of_last_month.replace(day=1), end_of_last_month),
    }
