"""How the console looks. Imported by the settings, so it can name code but not import models."""

from typing import Any

UNFOLD: dict[str, Any] = {"SITE_TITLE": "Agent-Reach", "SITE_HEADER": "Agent-Reach"}
