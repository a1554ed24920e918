"""Gives the searches that are already stored their digests, and links the misses to the tools that came near."""

from base64 import b64decode
from typing import Any

from django.db import migrations, models
from django.db.models.functions import Cast

from reach_base.encryption import DecryptionFailed
from reach_base.store import master_keys
from reach_base.store.keyring import Keyring, SigningKey, unwrap
from reach_base.text.triggers import folded

BATCH = 2000
NEAR = 3


def complete_searches(apps: Any, _schema_editor: Any) -> None:
    searches, links = (apps.get_model("search", name) for name in ("RecentSearch", "SearchedTool"))
    if not searches.objects.exists():
        return
    # The process's own keyring is opened only after the migrations.
    data_keys, keys = apps.get_model("audit", "DataKey").objects.order_by("pk"), Keyring()
    keys.load_encryption_keys(data_keys)
    first_key = SigningKey(unwrap(data_keys.filter(purpose="signing")[0], master_keys.load()))
    firsts = apps.get_model("registry", "CapabilityVersion").objects.filter(number=1)
    tools = {row[0]: row[1:] for row in firsts.values_list("capability__name", "capability", "created_at")}
    waiting = searches.objects.filter(digest="").defer("text").annotate(stored=Cast("text", models.TextField()))
    last = -1
    while batch := list(waiting.filter(pk__gt=last).order_by("pk")[:BATCH]):
        for search in batch:
            search.digest = first_key.sign("suggested example", folded(_text(search.stored, keys)).encode())
        searches.objects.bulk_update(batch, ["digest"])
        links.objects.bulk_create(
            links(search_id=search.pk, capability_id=tools[name][0], outcome="missed", place=place)
            for search in batch
            for place, name in enumerate(search.candidates[:NEAR], 1)
            if search.missed and name in tools and tools[name][1] <= search.at
        )
        last = batch[-1].pk


def _text(stored: str, keys: Keyring) -> str:
    try:
        return keys.decrypt(b64decode(stored), "search_recentsearch.text").decode()
    except (DecryptionFailed, ValueError):
        return ""


class Migration(migrations.Migration):
    dependencies = [("search", "0003_searched_tools"), ("audit", "0004_replaceable_signing_key")]

    operations = [migrations.RunPython(complete_searches)]
