"""The console's pages for everything in the registry."""

from django.contrib import admin
from django.contrib.auth import admin as _registers_group  # noqa: F401
from django.contrib.auth.models import Group

from registry.admin import access, capabilities, channels, keys, people, proposals, services  # noqa: F401

# Groups hold roles and teams, which change only through their own audited pages.
admin.site.unregister(Group)
