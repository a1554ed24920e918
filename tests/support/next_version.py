"""A later Agent-Reach: this one, with migrations that add a table, fill it from the agents, and then alter it."""

import os

from tests.support.installation import CHECKOUT

_FILES = {
    "sitecustomize.py": "from reach_site import settings\nsettings.INSTALLED_APPS.append('badges')\n",
    "badges/__init__.py": "",
    "badges/migrations/__init__.py": "",
    "badges/migrations/0001_table.py": """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("registry", "0001_initial")]
    agent = models.ForeignKey("registry.Agent", models.CASCADE)
    operations = [migrations.CreateModel("Badge", [("id", models.AutoField(primary_key=True)), ("agent", agent)])]
""",
    "badges/migrations/0002_rows.py": """
from django.db import migrations

class Migration(migrations.Migration):
    dependencies = [("badges", "0001_table")]
    operations = [migrations.RunSQL("INSERT INTO badges_badge (agent_id) SELECT id FROM registry_agent")]
""",
    "badges/migrations/0003_column.py": """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("badges", "0002_rows")]
    operations = [migrations.AddField("Badge", "colour", models.TextField(default="gold"))]
""",
}


def install_next_version(folder):
    """Gives the variables under which `reach` is that version."""
    for name, text in _FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {"PYTHONPATH": os.pathsep.join(map(str, (folder, CHECKOUT)))}
