from django.urls import path
from django.views.generic import RedirectView

from reach_site.console.passwords import set_password

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/set-password/<uidb64>/<token>/", set_password, name="set-password"),
]
