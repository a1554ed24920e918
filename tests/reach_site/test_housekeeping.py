from datetime import timedelta

from django.utils import timezone

from audit.models import Alert
from reach_site.housekeeping import clean_up
from registry.models import Proposal


def test_alerts_and_proposals_go_ninety_days_after_they_were_closed(store):
    now = timezone.now()
    long_ago = now - timedelta(days=400)
    for name, closed in {"old": now - timedelta(days=91), "recent": now - timedelta(days=89), "open": None}.items():
        Alert.objects.create(kind="test", message=name, raised_at=long_ago, closed_at=closed)
        status = "declined" if closed else "pending"
        Proposal.objects.create(section="services", name=name, status=status, proposed_at=long_ago, decided_at=closed)

    clean_up()

    assert {alert.message for alert in Alert.objects.filter(kind="test")} == {"recent", "open"}
    assert {proposal.name for proposal in Proposal.objects.all()} == {"recent", "open"}
