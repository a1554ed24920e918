"""Encrypts stored requests, gives them digests, and links the misses to the tools that came near."""

from base64 import b64decode
from typing import Any

from django.db import migrations, models
from django.db.models.functions import Cast

from audit.fields import EncryptedTextField
from audit.migration_operations import EncryptField
from reach_base.encryption import DecryptionFailed
from reach_base.store import master_keys
from reach_base.store.keyring import Keyring, SigningKey, unwrap
from reach_base.text.triggers import folded

BATCH = 2000
NEAR = 3
OUTCOMES = [("found", "Found"), ("outranked", "Outranked"), ("missed", "Missed")]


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
    dependencies = [("search", "0001_initial"), ("audit", "0003_encryption_faults_and_subjects")]

    operations = [
        EncryptField("recentsearch", "text", EncryptedTextField()),
        EncryptField("suggestedexample", "text", EncryptedTextField(blank=True)),
        migrations.CreateModel(
            name="SearchedTool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("outcome", models.CharField(choices=OUTCOMES, max_length=10)),
                ("place", models.PositiveSmallIntegerField()),
                ("capability", models.ForeignKey("registry.capability", models.CASCADE, "+", db_index=False)),
                ("search", models.ForeignKey("search.recentsearch", models.DO_NOTHING, "tools", db_index=False)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField("recentsearch", "answered", models.BooleanField(default=False)),
        migrations.AddField("recentsearch", "digest", models.CharField(default="", max_length=64)),
        migrations.AddIndex("recentsearch", models.Index(fields=["digest"], name="search_by_words")),
        migrations.AddIndex(
            "searchedtool", models.Index(fields=["capability", "outcome", "search"], name="searches_of_tool")
        ),
        migrations.AddIndex("searchedtool", models.Index(fields=["outcome", "search"], name="searches_by_outcome")),
        migrations.AddConstraint(
            "searchedtool", models.UniqueConstraint(fields=("search", "outcome", "place"), name="searched_tool_once")
        ),
        migrations.RunPython(complete_searches),
    ]
