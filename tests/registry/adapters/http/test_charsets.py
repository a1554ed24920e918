"""Text is read in the charset that a browser would take it for."""

from importlib import import_module

import pytest

from registry.adapters.errors import ServiceFault
from registry.adapters.xmlrpc.messages import result
from tests.support.http_service import Answer

# Neither of the first two is in GB2312, nor the last in GBK.
NAME = "镕喆 𠮷"


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("text/plain; charset=gb2312", NAME.encode("gb18030"), NAME),
        ("application/json; charset=GB2312", f'"{NAME}"'.encode("gb18030"), NAME),
        ("text/plain; charset=x-gbk", b"\x805", "€5"),
        ("text/plain; charset=iso-8859-1", b"\x93\x805\x94\x81", "“€5”\x81"),
        ("text/plain; charset=shift_jis", "①髙".encode("cp932"), "①髙"),
        ("text/plain; charset=euc-jp", b"\xad\xa1\xfc\xe2\xb6\xb6", "①髙橋"),
        ("text/plain; charset=big5", "價€5".encode("cp950"), "價€5"),
        ("text/plain; charset=ks_c_5601-1987", "똠".encode("cp949"), "똠"),
        ("text/csv; charset=gb2312", NAME.encode("utf-8-sig"), NAME),
        ("text/csv", NAME.encode("utf-16"), NAME),
        ("text/plain; charset=utf-32", NAME.encode("utf-32"), NAME),
        ("text/plain; charset=iso-2022-kr", "한".encode("iso-2022-kr"), "한"),
        ("text/xml", b'<?xml version="1.0" encoding="gb2312"?>\xe9F', '<?xml version="1.0" encoding="gb2312"?>镕'),
    ],
)
def test_a_reply_is_read_as_a_browser_would(service, call, content_type, body, text):
    service.on("GET", "/x", Answer(body=body, headers={"Content-Type": content_type}))

    assert call() == text


@pytest.mark.parametrize(
    ("charset", "body"), [("gb2312", b"\xe9"), ("utf-8", b"\x80"), ("latin1", b"\xef\xbb\xbf\x81")]
)
def test_bytes_that_the_charset_lacks_are_refused_and_not_replaced(service, failure, charset, body):
    service.on("GET", "/x", Answer(body=body, headers={"Content-Type": f"text/plain; charset={charset}"}))

    assert "not valid text" in failure(ServiceFault).message


@pytest.mark.parametrize(("header", "declared"), [("gb2312", "gb2312"), ("gb2312", "utf-8"), (None, "gb2312")])
def test_soap_and_xml_rpc_are_read_so_too(header, declared):
    pytest.importorskip("zeep", reason="needs the soap extra")
    value = f"<methodResponse><params><param><value>{NAME}</value></param></params></methodResponse>"
    body = f'<?xml version="1.0" encoding="{declared}"?>{value}'.encode("gb18030")

    assert result(body, header) == NAME
    assert import_module("registry.adapters.soap.documents").parse(body, header).findtext(".//value") == NAME
