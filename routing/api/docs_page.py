"""The page for trying the API."""

from typing import Any

from django.conf import settings
from drf_spectacular.views import SpectacularSwaggerSplitView


# The split view serves its script apart from the page, so the page can forbid inline script.
class DocsView(SpectacularSwaggerSplitView):
    url = "/v1/openapi.json"

    @property
    def default_response_headers(self) -> dict[str, Any]:
        return super().default_response_headers | settings.REACH_DOCS_HEADERS
