from routing.calls.models import Call, call_by_id
from tests.support.cast import ORDER


def test_a_call_is_read_as_the_orm_reads_it(support):
    task_id = support.call("query_order", ORDER)["task_id"]

    ours, theirs = call_by_id(task_id), Call.objects.get(pk=task_id)

    for field in Call._meta.concrete_fields:
        assert repr(getattr(ours, field.attname)) == repr(getattr(theirs, field.attname)), field
    assert call_by_id("nothing") is None
