import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0001_initial"),
        ("search", "0002_encrypted_requests"),
    ]

    operations = [
        migrations.CreateModel(
            name="SearchedTool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "outcome",
                    models.CharField(
                        choices=[("found", "Found"), ("outranked", "Outranked"), ("missed", "Missed")], max_length=10
                    ),
                ),
                ("place", models.PositiveSmallIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="recentsearch",
            name="answered",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="recentsearch",
            name="digest",
            field=models.CharField(default="", max_length=64),
        ),
        migrations.AddIndex(
            model_name="recentsearch",
            index=models.Index(fields=["digest"], name="search_by_words"),
        ),
        migrations.AddField(
            model_name="searchedtool",
            name="capability",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="registry.capability"
            ),
        ),
        migrations.AddField(
            model_name="searchedtool",
            name="search",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="tools",
                to="search.recentsearch",
            ),
        ),
        migrations.AddIndex(
            model_name="searchedtool",
            index=models.Index(fields=["capability", "outcome", "search"], name="searches_of_tool"),
        ),
        migrations.AddIndex(
            model_name="searchedtool",
            index=models.Index(fields=["outcome", "search"], name="searches_by_outcome"),
        ),
        migrations.AddConstraint(
            model_name="searchedtool",
            constraint=models.UniqueConstraint(fields=("search", "outcome", "place"), name="searched_tool_once"),
        ),
    ]
