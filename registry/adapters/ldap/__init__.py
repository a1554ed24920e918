"""Searches of an LDAP directory."""

from registry.adapters.ldap.adapter import LdapAdapter

ADAPTER = LdapAdapter
