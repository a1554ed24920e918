"""Model fields that the packages above share."""

from typing import Any

from django.db import models

from reach_base import exact_json


class ExactJSONField(models.Field):
    """JSON kept as text. Django's own field rounds decimals, and PostgreSQL's reorders keys."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else exact_json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else exact_json.dumps_text(value)

    def get_default(self) -> Any:
        return super().get_default() if self.has_default() else None
