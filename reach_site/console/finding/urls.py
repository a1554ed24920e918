from django.contrib import admin
from django.urls import path

from reach_site.console.finding.examples import examples_page
from reach_site.console.finding.misses import misses_page
from reach_site.console.finding.playground import playground
from routing.search.misses import Outcome

urlpatterns = [
    path("playground/", admin.site.admin_view(playground), name="playground"),
    path("misses/", admin.site.admin_view(misses_page), {"outcome": Outcome.MISSED}, name="misses"),
    path("outranked/", admin.site.admin_view(misses_page), {"outcome": Outcome.OUTRANKED}, name="outranked"),
    path("examples/", admin.site.admin_view(examples_page), name="suggested-examples"),
]
