"""A prefix in an S3 bucket.

botocore only signs, with the key that it is handed. No session or client of its own is ever made,
so nothing looks for the host's AWS credentials, and nothing resends a request.
"""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from mimetypes import guess_type
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from xml.etree.ElementTree import Element, ParseError

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from defusedxml.ElementTree import fromstring

from reach_base.files.content import File, OpenWriter, Writer
from reach_base.files.references import Description
from reach_base.http.messages import Download, Origin, Request, Response
from reach_base.reply_limits import admit_xml
from registry.adapters import errors
from registry.adapters.base import Config, Limits
from registry.adapters.files import paths, store
from registry.adapters.files.store import FILE, FOLDER, Access, Entry, Store
from registry.adapters.http import outcomes
from registry.adapters.http.base import transport_to

# At debug level it logs each signature.
logging.getLogger("botocore.auth").setLevel(logging.INFO)

_LOGIN_REFUSALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_PAGE_KEYS = 1000


class _Signer(S3SigV4Auth):
    """Signs a body by its digest, which a stored file already has."""

    def __init__(self, key_pair: Credentials, region: str, body: bytes | File | None) -> None:
        super().__init__(key_pair, "s3", region)
        self._digest = body.sha256 if isinstance(body, File) else hashlib.sha256(body or b"").hexdigest()

    def payload(self, request: AWSRequest) -> str:
        return self._digest


@dataclass(frozen=True)
class _ObjectDownload:
    name: str
    open_writer: OpenWriter

    def wants(self, status: int, headers: Mapping[str, str]) -> bool:
        return status == HTTPStatus.OK

    def open(self, target: str, headers: Mapping[str, str], size: int | None) -> Writer:
        return self.open_writer(self.name, headers.get("content-type", ""), size)


class S3Store(Store):
    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._bucket = paths.bucket_of(config)
        self._transport = transport_to(self._bucket.url, config, limits)

    def entries(self, access: Access, folder: paths.Steps, after: str, count: int) -> list[Entry]:
        prefix, found = "".join(f"{step}/" for step in (*self._bucket.prefix, *folder)), []
        query = {"list-type": "2", "delimiter": "/", "encoding-type": "url", "prefix": prefix}
        query |= {"max-keys": str(min(count + 1, _PAGE_KEYS))} | ({"start-after": prefix + after} if after else {})
        while True:
            response = self._send(access, "GET", query=query)
            if (page := _xml(response)) is None or not page.tag.endswith("ListBucketResult"):
                raise outcomes.unexpected_reply(response, "The reply is not a bucket's listing.")
            found += [entry for entry in _entries(page, prefix) if entry.name and entry.follows(after)]
            if len(found) >= count or not (token := page.findtext("{*}NextContinuationToken")):
                return store.first(found, after, count)
            query["continuation-token"] = token

    def read(self, access: Access, path: paths.Steps) -> bytes:
        return self._send(access, "GET", path).body

    def download(self, access: Access, path: paths.Steps, open_writer: OpenWriter) -> Description:
        download = _ObjectDownload(path[-1], open_writer)
        response = self._send(access, "GET", path, download=download)
        return response.file or download.open("", response.headers, 0).finish()

    def write(self, access: Access, path: paths.Steps, data: bytes | File, overwrite: bool) -> None:
        if not overwrite and self._is_taken(access, path):
            raise store.already_exists(path)
        media_type, compression = guess_type(quote(path[-1]))
        headers = {"Content-Type": media_type if media_type and not compression else "application/octet-stream"}
        self._send(access, "PUT", path, headers=headers | ({} if overwrite else {"If-None-Match": "*"}), body=data)

    def check(self, access: Access) -> None:
        self.entries(access, (), "", 1)

    def close(self) -> None:
        self._transport.close()

    def _is_taken(self, access: Access, path: paths.Steps) -> bool:
        """Whether the key exists. Some servers ignore `If-None-Match`, and would replace the file."""
        with errors.before_sending("Whether the name is free could not be checked."):
            try:
                self._send(access, "HEAD", path)
            except (errors.BusinessRefusal, errors.AuthenticationRefused):
                # It is free, or this key may only write.
                return False
        return True

    def _send(
        self,
        access: Access,
        method: str,
        path: paths.Steps = (),
        *,
        query: Config | None = None,
        headers: Config | None = None,
        body: bytes | File | None = None,
        download: Download | None = None,
    ) -> Response:
        key = "/" + quote("/".join((*self._bucket.prefix, *path))) if path else ""
        target = urlsplit(self._bucket.url).path + key or "/"
        target += f"?{urlencode(query, quote_via=quote)}" if query else ""
        signed = AWSRequest(method, str(Origin.of(self._bucket.url)) + target, headers)
        if login := access.login:
            key_pair = Credentials(login.config["access_key_id"], login.secret)
            _Signer(key_pair, self.config.get("region", paths.DEFAULT_REGION), body).add_auth(signed)
        with outcomes.translating_errors():
            request = Request(method, target, dict(signed.headers.items()), body, download=download)
            response = self._transport.send(request, access.deadline, read_only=method != "PUT")
        if response.status != HTTPStatus.OK:
            raise _failure(response, path)
        return response


def _xml(response: Response) -> Element | None:
    with suppress(ParseError, ValueError, LookupError), errors.counting_values():
        admit_xml(response.body)
        return fromstring(response.body, forbid_dtd=True)
    return None


def _entries(page: Element, prefix: str) -> list[Entry]:
    def name(element: Element, tag: str) -> str:
        key = element.findtext(tag, "")
        # A server that ignores `encoding-type` sends keys as they are.
        return (unquote_plus(key) if page.findtext("{*}EncodingType") == "url" else key).removeprefix(prefix)

    entries = [Entry(name(each, "{*}Prefix").removesuffix("/"), FOLDER) for each in page.iterfind("{*}CommonPrefixes")]
    for each in page.iterfind("{*}Contents"):
        modified = datetime.fromisoformat(each.findtext("{*}LastModified", "")).replace(microsecond=0)
        entries.append(Entry(name(each, "{*}Key"), FILE, int(each.findtext("{*}Size", "0")), modified))
    return entries


def _failure(response: Response, path: paths.Steps) -> errors.AdapterError:
    if (document := _xml(response)) is None or not (code := document.findtext("{*}Code")):
        return outcomes.status_error(response)
    if code == "NoSuchKey":
        return store.not_found(path)
    if response.status == HTTPStatus.PRECONDITION_FAILED:
        return store.already_exists(path)
    kind: type[errors.AdapterError] = errors.ServiceFault
    if code in _LOGIN_REFUSALS or response.status == HTTPStatus.UNAUTHORIZED:
        kind = errors.AuthenticationRefused
    elif response.is_throttling:
        kind = errors.Throttled
    elif response.status < 500:
        kind = errors.BusinessRefusal
    words = document.findtext("{*}Message", "").rstrip(".")
    return kind(f"S3 answered {code}: {words}.", status=response.status, retry_after=response.retry_after)
