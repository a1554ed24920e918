"""Grows the environment's store to a size. Then it times the searches that it is asked for, or adds the calls' rows.

python -m benchmarks.history_store SIZE [--with-calls]
"""

import json
import random
import sys
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import django
from django.db import connection, transaction

START = datetime(2025, 1, 1, tzinfo=UTC)
# The history grows by getting longer, so a day holds the same at every size.
ENTRIES_A_DAY = 2_500
HELD_EVERY = 20
BATCH = 25_000
AGENTS = [f"agent-{number}" for number in range(12)]
TOOLS = [("query_order", "crm"), ("refund_order", "billing"), ("stock_level", "warehouse"), ("add_note", "crm")]
STATUSES = ["success"] * 92 + ["failed"] * 5 + ["denied"] * 2 + ["unknown"]
REASONS = ["parcel arrived damaged", "wrong size", "late delivery", "customer changed address", "包裹破损申请退款"]


def order_number(number):
    return f"A-{100_000 + number}/{number % 3 + 1}"


def trace_id(number):
    return f"{number // 4:012x}{number // 4 * 0x9E3779B97F4A7C15 % 16**20:020x}"


def time_of(number):
    return START + timedelta(days=number / ENTRIES_A_DAY)


def call_fields(number):
    """One call in twenty waited 40 minutes for a vote, and one in 5,000 a week."""
    chance, is_held = random.Random(number), number % HELD_EVERY == 0
    (capability, service), status = TOOLS[1] if is_held else chance.choice(TOOLS), chance.choice(STATUSES)
    params = {"order_id": order_number(number)}
    if capability in ("refund_order", "add_note"):
        params |= {"amount": chance.randrange(1, 500), "reason": chance.choice(REASONS)}
    waited = timedelta(days=7) if number % 5000 == 0 else timedelta(minutes=40 if is_held else 0, seconds=1)
    accepted_at, noise = time_of(number) - waited, f"{chance.getrandbits(256):064x}"
    return {
        "accepted_at": accepted_at,
        "task_id": f"{int(accepted_at.timestamp() * 1000):012x}{noise[:20]}",
        "kind": "call",
        "agent": chance.choice(AGENTS),
        "user": f"u-{chance.randrange(5000)}",
        "capability": capability,
        "capability_version": 1,
        "service": service,
        "credential": f"{service}-key",
        "status": status,
        "code": "" if status == "success" else "service_error",
        "request_id": noise[20:44],
        "trace_id": trace_id(number),
        "conversation_id": f"c-{number // 12}",
        "inference_id": f"i-{number // 2}",
        "duration_ms": chance.randrange(20, 900),
        "attempts": 1,
        "approvers": ["approver"] if is_held else [],
        "detail": {"reasons": [f"granted on {service}/*"]},
        "summary": {"params": params, "result": {"status": "shipped", "carrier": "Parcelco", "tracking": noise[44:]}},
    }


def entry_fields(number):
    """A call, a refusal, or the vote on the call that comes next."""
    if (number + 1) % HELD_EVERY == 0:
        held = call_fields(number + 1)
        about = {name: held[name] for name in ("agent", "user", "capability", "service", "task_id", "trace_id")}
        return about | {"kind": "vote", "actor": "approver", "status": "approved"}
    refusal = {"kind": "refusal", "status": "denied", "code": "denied_by_rule", "task_id": "", "service": ""}
    return call_fields(number) | (refusal | {"accepted_at": None} if number % 50 == 7 else {})


def sealed_entry(number, head):
    """Signed and linked as a real one, since a search checks what it shows. Moves `head` past it."""
    from audit.history import chain, entries
    from audit.history.entries import last_seen
    from audit.models import Entry
    from reach_base.store import statements
    from reach_base.store.keyring import keyring

    last_seen.note(head)
    own = {"id": number, "position": number, "at": time_of(number), "uid": f"{number:032x}", "salt": f"{number:032x}"}
    entry = statements.new(Entry, anchor=last_seen.anchor, **own, **entry_fields(number))
    entries._sign(entry)
    entry.link = chain.Stored(number, number, "", entry, keyring.signing_keys).link_after(head.link, number, entry.mac)
    head.position, head.link = number, entry.link
    return entry


def insert(calls):
    from audit.fields import EncryptedField, ExactJSONField
    from audit.models import Entry

    fields = Entry._meta.concrete_fields
    columns = []
    for field in fields:
        values = [getattr(each, field.name) for each in calls]
        if field.name in ("at", "accepted_at"):
            values = map(connection.ops.adapt_datetimefield_value, values)
        is_json = isinstance(field, ExactJSONField | EncryptedField)
        columns.append(map(field.get_prep_value, values) if is_json else values)
    table = f"""audit_entry ({", ".join(f'"{field.column}"' for field in fields)})"""
    rows = zip(*columns, strict=True)
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(fields))})", rows)
        else:
            with cursor.copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            cursor.execute("SELECT setval(pg_get_serial_sequence('audit_entry', 'id'), %s)", [calls[-1].id])


def grow(size):
    from audit.history import chain, followers
    from audit.history.search import index
    from audit.models import Entry, Follower

    followers.catch_up()
    started, first = time.perf_counter(), Entry.objects.count() + 1
    for start in range(first, size + 1, BATCH):
        with transaction.atomic():
            head = chain.locked_head()
            calls = [sealed_entry(number, head) for number in range(start, min(start + BATCH, size + 1))]
            chain.save_head(head)
            insert(calls)
            index.add(calls)
    # As if every follower had already been through them.
    with transaction.atomic():
        for name in followers.functions:
            Follower.objects.update_or_create(name=name, defaults={"position": size})
    settle()
    print(f"Grew {connection.vendor} to {size:,} in {time.perf_counter() - started:.0f} s", file=sys.stderr)


def add_call_rows(size):
    """A copy of the one real call's row for each generated entry, with that entry's values in the indexed columns."""
    from routing.calls.models import Call

    own = {"task_id": "task_id", "request_id": "request_id", "trace_id": "trace_id", "fingerprint": "mac"}
    columns = [field.column for field in Call._meta.concrete_fields]
    values = [f"entry.{own[name]}" if name in own else f'model."{name}"' for name in columns]
    table, model = Call._meta.db_table, Call.objects.get().pk
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("PRAGMA cache_size = -500000")
        for start in range(0, size, 4 * BATCH):
            cursor.execute(
                f"""INSERT INTO {table} ({", ".join(f'"{name}"' for name in columns)}) SELECT {", ".join(values)}
                FROM audit_entry entry, {table} model WHERE model.task_id = %s AND entry.task_id <> model.task_id
                AND entry.kind = 'call' AND entry.id > %s AND entry.id <= %s""",
                [model, start, start + 4 * BATCH],
            )
    settle()
    print(f"It has {Call.objects.count():,} calls' rows", file=sys.stderr)


def settle():
    with connection.cursor() as cursor:
        # What autovacuum would have done by now. Nothing analyses the embedded store.
        cursor.execute("ANALYZE" if connection.vendor == "postgresql" else "PRAGMA wal_checkpoint(TRUNCATE)")


def searches():
    """Each with the least that it must find. What is rare lies among the oldest entries, furthest from the top."""
    day = (START + timedelta(days=1)).date().isoformat()
    several = [("agent", AGENTS[3]), ("agent", AGENTS[4]), ("status", "failed"), ("status", "denied")]
    return {
        "No filter": ([], 50),
        "An early day": ([("since", day), ("until", day)], 50),
        "By agent and day": ([("agent", AGENTS[3]), ("since", day), ("until", day)], 50),
        "By two agents and two statuses": (several, 50),
        "By a rare status": ([("status", "unknown")], 50),
        "By conversation": ([("conversation_id", "c-84")], 10),
        "By trace": ([("trace_id", trace_id(1000))], 4),
        "By a rare order number": ([("q", order_number(1001))], 1),
        "By a common word": ([("q", "damaged")], 50),
    }


def first_page(auditor, part, asked, expected):
    """The console's whole page, the search for requests behind it, or the search for entries that the API makes."""
    from audit.history.search.filters import read_filters
    from audit.history.search.results import page_of
    from audit.history.search.scope import EVERYTHING

    if part == "page":
        assert auditor.get(f"/admin/audit/entry/?{urlencode(asked)}").text.count('scope="row"') >= expected, asked
    else:
        found, _ = page_of(read_filters([*asked, ("view", part)]), EVERYTHING)
        assert len(found) >= expected and all(entry.verified for entry in found), (asked, len(found))


def time_searches():
    """For each line of input, which names a search and a part, prints how many milliseconds it took."""
    from tests.reach_site.console.visitor import Visitor

    auditor = Visitor("auditor", "auditor")
    for name, part in map(json.loads, sys.stdin):
        started = time.perf_counter()
        first_page(auditor, part, *searches()[name])
        print((time.perf_counter() - started) * 1000, flush=True)


def main():
    django.setup()
    from reach_site.store import open_store

    open_store()
    grow(size := int(sys.argv[1]))
    if "--with-calls" in sys.argv:
        add_call_rows(size)
    else:
        time_searches()


if __name__ == "__main__":
    main()
