"""The encoder that the settings name."""

from pathlib import Path

from django.conf import settings

from reach_base.problems import printable
from routing.search.encoders.base import Encoder, EncoderFailed
from routing.search.encoders.endpoint import EndpointEncoder
from routing.search.encoders.local import LocalEncoder, download, downloaded


class NotDownloaded(EncoderFailed):
    pass


def is_wanted() -> bool:
    return settings.REACH_ENCODER.lower() != "none"


def load_encoder(*, may_download: bool) -> Encoder:
    """Raises `EncoderFailed`."""
    name = settings.REACH_ENCODER
    try:
        if settings.REACH_ENCODER_URL:
            encoder: Encoder = EndpointEncoder(settings.REACH_ENCODER_URL, name, settings.REACH_ENCODER_KEY)
        else:
            encoder = LocalEncoder(_folder(name, may_download))
        encoder.yardstick  # noqa: B018
    except EncoderFailed:
        raise
    except Exception as error:  # The three libraries share no base class for a bad file or a failed download.
        raise EncoderFailed(printable(f"{type(error).__name__}: {error}".splitlines()[0], 300)) from None
    return encoder


def _folder(name: str, may_download: bool) -> Path:
    if name.startswith(("/", ".", "~")) or Path(name).is_dir():
        return Path(name).expanduser()
    cache = settings.REACH_HOME / "models"
    if folder := downloaded(name, cache):
        return folder
    if not may_download:
        raise NotDownloaded("it has not been downloaded yet, which a running server does")
    return download(name, cache)
