import threading
from dataclasses import replace
from datetime import timedelta

from django.utils import timezone

from audit.models import Alert
from reach_site import background
from reach_site.celery import app
from reach_site.jobs import JOBS, clean_up
from reach_site.scheduler import Job, scheduling
from registry.models import Proposal
from tests.support.programs import wait_until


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


def test_a_slow_job_and_a_failing_one_hold_up_no_other(caplog):
    release, runs = threading.Event(), []
    jobs = [Job(release.wait, 0.01), Job(lambda: 1 / 0, 0.01), Job(lambda: runs.append(1), 0.01)]

    with scheduling(jobs):
        wait_until(lambda: len(runs) >= 3 and caplog.text.count("will be tried again") >= 2)
        release.set()


def test_beat_sends_each_task_that_a_worker_knows(monkeypatch):
    sent = set()
    monkeypatch.setattr(background, "JOBS", [replace(job, seconds=0.01) for job in JOBS])
    monkeypatch.setattr(app, "send_task", sent.add)

    with background.of_beat():
        wait_until(lambda: len(sent) == 5)

    names = ("tend_history", "clean_up", "draft_examples", "monitor", "prune_files")
    assert sent == {f"reach.{name}" for name in names} <= set(app.tasks)
