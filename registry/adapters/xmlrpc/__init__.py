"""Calls an XML-RPC method."""

from registry.adapters.xmlrpc.adapter import XmlRpcAdapter

ADAPTER = XmlRpcAdapter
