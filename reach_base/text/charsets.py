"""Decodes text as browsers do, since services are tested in those: `gb2312` means GBK, and `latin1` Windows-1252.

Unlike a browser, it refuses bytes that the charset does not have, and does not put a mark in their place.
"""

import codecs
import re

import webencodings

_XML_DECLARATION = re.compile(rb"""<\?xml[^<>]{0,100}\sencoding\s*=\s*["']([\w.:-]{1,40})["']""")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_GAPS = "reach_whatwg"


def decode(data: bytes, label: str | None) -> str:
    """Decode by the byte order mark, or else the label, or else as UTF-8. Raises `LookupError` or `ValueError`."""
    encoding = webencodings.lookup(label or "utf-8")
    # Browsers know fewer charsets than Python, and for their own safety read some as nothing.
    if encoding is None or encoding.name == "replacement":
        return data.decode(label or "").removeprefix("\ufeff")
    # The standard reads GBK with the decoder of its superset.
    name = "gb18030" if encoding.name == "gbk" else encoding.name
    has_gaps = name.startswith(("gb", "windows-", "big5", "euc-jp")) and not data.startswith(_BYTE_ORDER_MARKS)
    text: str = webencodings.decode(data, name, _GAPS if has_gaps else "strict")[0]
    return text.removeprefix("\ufeff")


def xml_label(data: bytes) -> str | None:
    """Give the charset that an XML document declares. One that reads as ASCII is not UTF-16, whatever it says."""
    if not (declared := _XML_DECLARATION.match(data)):
        return None
    return "utf-8" if declared[1].lower().startswith(b"utf-16") else declared[1].decode()


def _fill_gap(error: UnicodeError) -> tuple[str, int]:
    """Read a character that the standard defines and Python's codec does not."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start]
    if error.encoding == "gb18030" and byte == 0x80:
        return "€", error.start + 1
    if error.encoding == "charmap" and 0x80 <= byte <= 0x9F:
        return chr(byte), error.start + 1
    pair = error.object[error.start : error.start + 2]
    # The standard has Microsoft's additions, such as € and ①.
    if error.encoding == "big5hkscs":
        return pair.decode("cp950"), error.start + 2
    if error.encoding == "euc_jp" and len(pair) == 2 and all(0xA1 <= each <= 0xFE for each in pair):
        return _in_shift_jis(pair).decode("cp932"), error.start + 2
    raise error


def _in_shift_jis(euc_pair: bytes) -> bytes:
    """Both encodings number the same table, in rows of 94 and of 188."""
    lead, trail = divmod((euc_pair[0] - 0xA1) * 94 + euc_pair[1] - 0xA1, 188)
    return bytes([lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41)])


codecs.register_error(_GAPS, _fill_gap)
