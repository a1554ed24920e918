"""A SOAP server on Spyne, which writes its own WSDL and validates each request against it."""

import base64
import hashlib
import io
import logging
import math
import sys
import warnings

import pytest

from tests.support.http_service import Answer
from tests.support.subjects import REPLY_CAP, SECRET

if sys.version_info >= (3, 12):
    pytest.skip("Spyne 2.14 runs only up to Python 3.11", allow_module_level=True)

with warnings.catch_warnings(action="ignore"):
    import spyne
    from spyne.protocol.soap import Soap11, Soap12
    from spyne.server.wsgi import WsgiApplication

NAMESPACE = "urn:shop"

# Or Spyne searches this whole process for garbage after nearly every request.
spyne.const.MIN_GC_INTERVAL = math.inf

# The server's own log, which quotes its messages, is not the gateway's.
logging.getLogger("spyne").setLevel(logging.CRITICAL + 1)


class Tenant(spyne.ComplexModel):
    __namespace__ = NAMESPACE
    name = spyne.Unicode


class Account(spyne.ComplexModel):
    __namespace__ = NAMESPACE
    user = spyne.Unicode
    password = spyne.Unicode


class Line(spyne.ComplexModel):
    __namespace__ = NAMESPACE
    number = spyne.XmlAttribute(spyne.Integer)
    sku = spyne.Unicode(min_occurs=1, nillable=False)
    amount = spyne.Decimal


class Gift(Line):
    __namespace__ = NAMESPACE
    greeting = spyne.Unicode


class Order(spyne.ComplexModel):
    __namespace__ = NAMESPACE
    status = spyne.Unicode(values=["open", "shipped"])
    paid = spyne.Boolean
    due = spyne.Date
    scan = spyne.ByteArray
    lines = Line.customize(max_occurs="unbounded")


class PeriodClosed(spyne.Fault):
    __namespace__ = NAMESPACE


def _may_enter(envelope):
    if (token := envelope.find("{*}Header/{*}Security/{*}UsernameToken")) is None:
        return envelope.findtext("{*}Header/{*}Account/{*}password") == SECRET
    expected = SECRET
    if token.find("{*}Password").get("Type").endswith("#PasswordDigest"):
        salt = base64.b64decode(token.findtext("{*}Nonce")) + token.findtext("{*}Created").encode()
        expected = base64.b64encode(hashlib.sha1(salt + SECRET.encode()).digest()).decode()
    return (token.findtext("{*}Username"), token.findtext("{*}Password")) == ("gateway", expected)


def soap_shop(version):
    """A function that answers a request."""

    class Shop(spyne.ServiceBase):
        @spyne.rpc(spyne.Unicode, _returns=Order)
        def GetOrder(ctx, id):
            """Status of one order."""
            return Order(status="shipped", lines=[Line(sku=id, number=1)])

        @spyne.rpc(Order, _returns=Order)
        def EchoOrder(ctx, order):
            return order

        @spyne.rpc(spyne.Unicode, _returns=spyne.Unicode)
        def Hex(ctx, value):
            return value.encode().hex()

        @spyne.rpc(spyne.Decimal, _returns=spyne.Decimal)
        def Amount(ctx, value):
            return value

        @spyne.rpc(_returns=spyne.Unicode, _in_header=(Tenant, Account), _out_header=Tenant)
        def Whose(ctx):
            ctx.out_header = ctx.in_header[0]
            return ctx.in_header[1].user

        @spyne.rpc(spyne.Unicode, _returns=spyne.Unicode, _throws=PeriodClosed)
        def Act(ctx, what):
            if what in ("large", "leak"):
                return "x" * REPLY_CAP if what == "large" else SECRET
            code, _, detail = what.partition(" ")
            raise spyne.Fault(
                code, SECRET if code == "Client.Leak" else "period closed", detail={detail: "1"} if detail else None
            )

    def check_login(ctx):
        if not _may_enter(ctx.in_document):
            raise spyne.Fault("Client.FailedAuthentication", "who?")

    Shop.event_manager.add_listener("method_call", check_login)
    protocol = {"1.1": Soap11, "1.2": Soap12}[version]
    application = WsgiApplication(
        spyne.Application([Shop], NAMESPACE, "Shop", protocol(validator="lxml"), protocol(polymorphic=True))
    )

    def answer(request):
        environ = {
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers["Content-Type"],
            "CONTENT_LENGTH": str(len(request.body)),
            "HTTP_HOST": request.headers["Host"],
            "wsgi.url_scheme": "http",
            "wsgi.input": io.BytesIO(request.body),
        }
        head = []
        body = b"".join(application(environ, lambda *given: head.extend(given)))
        return Answer(status=int(head[0][:3]), headers={"Content-Type": dict(head[1])["Content-Type"]}, body=body)

    return answer
