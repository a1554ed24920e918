"""Calls an operation of a SOAP service that has a WSDL."""

from registry.adapters.soap.adapter import SoapAdapter

ADAPTER = SoapAdapter
