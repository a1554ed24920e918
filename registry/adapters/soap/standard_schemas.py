"""What WSDLs need of the schemas that they expect to be downloaded, or to be known."""

WSDL = "http://schemas.xmlsoap.org/wsdl/"
XSD = "http://www.w3.org/2001/XMLSchema"
XSI = "http://www.w3.org/2001/XMLSchema-instance"
ENCODING = "http://schemas.xmlsoap.org/soap/encoding/"
APACHE = "http://xml.apache.org/xml-soap"
_XML = "http://www.w3.org/XML/1998/namespace"
_MIME = "http://www.w3.org/2005/05/xmlmime"

_SIMPLE = "string boolean decimal float double integer long int short byte date time dateTime anyURI hexBinary"


def _schema(namespace: str, *parts: str) -> str:
    return f'<schema xmlns="{XSD}" targetNamespace="{namespace}">{"".join(parts)}</schema>'


def _alias(name: str, base: str) -> str:
    return f'<simpleType name="{name}"><restriction base="{base}"/></simpleType>'


def _attributes(*names: str) -> str:
    return "".join(f'<attribute name="{name}" type="string"/>' for name in names)


# By namespace. These are only names here: nothing is fetched from them.
LOCATIONS = {ENCODING: ENCODING, _XML: "https://www.w3.org/2001/xml.xsd", _MIME: _MIME, WSDL: WSDL}
SCHEMAS = {
    ENCODING: _schema(
        ENCODING,
        _attributes("arrayType", "offset", "position"),
        '<complexType name="Array"/><complexType name="Struct"/>',
        *(_alias(name, name) for name in (*_SIMPLE.split(), "base64Binary")),
        _alias("base64", "base64Binary"),
    ),
    LOCATIONS[_XML]: _schema(_XML, _attributes("lang", "space", "base", "id")),
    _MIME: _schema(_MIME, _attributes("contentType"), _alias("base64Binary", "base64Binary")),
    WSDL: _schema(WSDL, _attributes("arrayType")),
}
# Apache's toolkits use this type without declaring it.
APACHE_MAP = _schema(
    APACHE,
    '<complexType name="Map"><sequence><element name="item" minOccurs="0" maxOccurs="unbounded"><complexType><all>',
    '<element name="key"/><element name="value" nillable="true"/>',
    "</all></complexType></element></sequence></complexType>",
)
