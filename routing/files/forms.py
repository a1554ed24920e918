"""Stores the file in a multipart form, as `curl -F` and browsers send one, while the form is still arriving."""

from django.conf import settings
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from reach_base.files.names import filename_in
from reach_base.files.references import Description
from routing.files.models import Owner, StoredFile
from routing.files.writing import FileTooLarge, FileWriter, NotStored

# What a form may have besides its file's content.
FRAMING_BYTES = 64 * 1024


class BadForm(NotStored):
    code = "malformed_request"


class FormWriter:
    """Like `FileWriter`, but is given the form's bytes. Any other field is refused, lest a `user_id` go unnoticed."""

    def __init__(self, owner: Owner, filename: str, form_type: str, form_size: int | None) -> None:
        """`filename` overrides the one in the form."""
        self._owner, self._filename = owner, filename
        self._size = form_size and min(form_size, settings.REACH_MAX_STORED_FILE_BYTES)
        self._room = settings.REACH_MAX_STORED_FILE_BYTES + FRAMING_BYTES
        if (form_size or 0) > self._room:
            raise FileTooLarge
        self._file: FileWriter | None = None
        self._header, self._headers = bytearray(), dict[str, str]()
        self._has_ended = False
        self._parser = self._new_parser(parse_options_header(form_type)[1].get(b"boundary", b""))

    @property
    def row(self) -> StoredFile:
        return self._begun().row

    def write(self, piece: bytes) -> None:
        self._room -= len(piece)
        try:
            if self._room < 0:
                raise FileTooLarge
            self._parser.write(piece)
        except FormParserError:
            raise BadForm("The body is not the form that its Content-Type announces.") from None

    def finish(self) -> Description:
        if not self._has_ended:
            raise BadForm("The form has no closing boundary, so its file may be incomplete.")
        return self._begun().finish()

    def discard(self) -> None:
        if self._file:
            self._file.discard()

    def _new_parser(self, boundary: bytes) -> MultipartParser:
        def add_to_name(data: bytes, start: int, end: int) -> None:
            self._header += data[start:end]

        def add_to_value(data: bytes, start: int, end: int) -> None:
            name = self._header.decode("latin-1").lower()
            self._headers[name] = self._headers.get(name, "") + data[start:end].decode("latin-1")

        def end_form() -> None:
            self._has_ended = True

        try:
            return MultipartParser(
                boundary,
                {
                    "on_header_field": add_to_name,
                    "on_header_value": add_to_value,
                    "on_header_end": self._header.clear,
                    "on_headers_finished": self._begin_file,
                    "on_part_data": lambda data, start, end: self._begun().write(data[start:end]),
                    "on_end": end_form,
                },
            )
        except FormParserError:
            raise BadForm("The form's boundary is too long.") from None

    def _begin_file(self) -> None:
        name = filename_in(self._headers.get("content-disposition", ""))
        if self._file or not name:
            raise BadForm("The form must have one file, with its filename, and no other field.")
        content_type = self._headers.get("content-type", "").strip()
        self._file = FileWriter(self._owner, self._filename or name, content_type, self._size)

    def _begun(self) -> FileWriter:
        if self._file is None:
            raise BadForm("The form has no file.")
        return self._file
