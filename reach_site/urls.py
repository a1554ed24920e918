from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("", include("reach_site.console.urls")),
    path("admin/", admin.site.urls),
]
