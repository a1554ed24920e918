"""Which files of a waiting call a person may open."""

from contextlib import suppress

from approvals.models import ApprovalRequest
from approvals.panel import may_decide, panel_of
from reach_base.encryption import DecryptionFailed
from reach_base.files.references import Description
from registry.models import Person


def attached_file(person: Person, task_id: str, reference: str) -> Description | None:
    """Describe a file of a request, if that is open and the person is on its panel."""
    request = ApprovalRequest.objects.filter(pk=task_id).first() if task_id.isalnum() else None
    if request and request.is_open and may_decide(person) and person in panel_of(request).members:
        with suppress(DecryptionFailed):
            return next((each for each in request.details.get("files", ()) if each["file"] == reference), None)
    return None
