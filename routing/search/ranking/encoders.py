"""Turns text into vectors, with a local ONNX model or through an OpenAI-compatible embeddings endpoint."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from django.conf import settings

from reach_base.problems import printable
from routing.search.model_api import InputRefused, ModelApi, ModelApiFailed
from routing.search.ranking.lexical import Floats

# Requests, each with a tool that answers it. They show what cosines a model gives to a fit and to none.
_YARDSTICK = {
    "where is my parcel": "track shipment: Current location and delivery date of a package.",
    "will it rain in Lisbon tomorrow": "get forecast: Weather forecast for a city.",
    "how much is 20 dollars in euros": "convert currency: Convert an amount between two currencies.",
    "I forgot my password": "reset login: Send a user a link to choose a new password.",
    "book a meeting room for Friday": "reserve room: Reserve a conference room at a given time.",
    "who is the manager of the sales team": "find employee: Look up staff, their role and department.",
}
# What the default model gives them. Every weight and threshold is on this scale.
UNRELATED, RELATED = 0.037, 0.456

# Each library reports on its use to its maker unless told not to before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

# Smallest first.
MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
TOKENIZER_FILE = "tokenizer.json"
MAX_TOKENS = 256

# An agent is waiting, and words alone give it a fair answer at once.
REQUEST_SECONDS = 2
BATCH_SECONDS = 30
# Within what most servers take at their defaults. One that takes fewer gets half as many, until it accepts.
ENDPOINT_BATCH = 32
MAX_LENGTH = 1500
# Chinese takes a token a character, and many servers refuse a text of more than 512.
SAFE_LENGTH = 400


class EncoderFailed(Exception):
    """The model cannot be used. Operators see the message, so it names the cause and holds no secret."""


class Encoding(NamedTuple):
    whole: Floats
    # One row for each token, where the model gives them.
    parts: Floats | None = None


class Encoder(ABC):
    """Turns texts into vectors of length 1. It is used from many threads at once."""

    # Differs whenever the same text could get another vector.
    identity: str

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Floats:
        """One row for each text."""

    def encode_request(self, text: str) -> Encoding:
        return Encoding(self.encode([text])[0])

    def rescaled(self, cosines: Floats) -> Floats:
        """Map cosines to the default model's scale. Some models put every pair of texts above 0.7."""
        unrelated, related = self.yardstick
        stretch = np.float32((RELATED - UNRELATED) / (related - unrelated))
        return (cosines - np.float32(unrelated)) * stretch + np.float32(UNRELATED)

    @cached_property
    def yardstick(self) -> tuple[float, float]:
        """The mean cosines that this model gives to unrelated texts and to related ones."""
        cosines = self.encode(list(_YARDSTICK)) @ self.encode(list(_YARDSTICK.values())).T
        fits = np.eye(len(_YARDSTICK), dtype=bool)
        unrelated, related = float(cosines[~fits].mean()), float(cosines[fits].mean())
        if not related > unrelated + 0.005:
            raise EncoderFailed("its vectors do not tell related texts from unrelated ones")
        return unrelated, related


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


class LocalEncoder(Encoder):
    """A sentence encoder in ONNX form, from a folder."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        model = _model_in(folder)
        if model is None:
            raise EncoderFailed(f"{folder} must hold {TOKENIZER_FILE} and one of {', '.join(MODEL_FILES)}")
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Requests already run on threads of their own, and indexing must leave the other cores to calls.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        with model.open("rb") as file:
            self.identity = hashlib.file_digest(file, "sha256").hexdigest()

    def encode(self, texts: Sequence[str]) -> Floats:
        # One at a time: a quantised model scales by the whole batch, so a vector would depend on its neighbours.
        return unit(np.array([self._tokens(text).mean(axis=0) for text in texts]))

    def encode_request(self, text: str) -> Encoding:
        tokens = self._tokens(text)
        # The first and last only mark the ends.
        return Encoding(unit(tokens.mean(axis=0)), unit(tokens[1:-1]) if len(tokens) > 2 else None)

    def _tokens(self, text: str) -> Floats:
        """A vector for each token. A model that pools by itself gives one row."""
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return np.atleast_2d(output[0]).astype(np.float32, copy=False)


def downloaded(name: str, cache: Path) -> Path | None:
    """The folder of a model that is here already. It asks nobody, so a server needs the network only once."""
    from huggingface_hub import try_to_load_from_cache

    tokenizer = try_to_load_from_cache(name, TOKENIZER_FILE, cache)
    return Path(tokenizer).parent if isinstance(tokenizer, str) and _model_in(Path(tokenizer).parent) else None


def download(name: str, cache: Path) -> Path:
    from huggingface_hub import file_exists, hf_hub_download

    folder = Path(hf_hub_download(name, TOKENIZER_FILE, cache_dir=cache)).parent
    if not (model := next((each for each in MODEL_FILES if file_exists(name, each)), None)):
        raise EncoderFailed(f"it has none of {', '.join(MODEL_FILES)}")
    hf_hub_download(name, model, cache_dir=cache)
    return folder


def _model_in(folder: Path) -> Path | None:
    models = (folder / name for name in MODEL_FILES if (folder / TOKENIZER_FILE).is_file())
    return next((model for model in models if model.is_file()), None)


class _TooManyTexts(EncoderFailed):
    """The endpoint refused several texts, although none of them was long."""


class EndpointEncoder(Encoder):
    """An OpenAI-compatible embeddings endpoint."""

    def __init__(self, url: str, model: str, key: str) -> None:
        self._api = ModelApi(url, model, key)
        self._width, self._batch = 0, ENDPOINT_BATCH
        self._width = self._post(["width"], BATCH_SECONDS).shape[1]
        self.identity = f"{url} {model} {self._width}"

    def encode(self, texts: Sequence[str]) -> Floats:
        vectors: list[Floats] = []
        size = self._batch
        while batch := texts[len(vectors) : len(vectors) + size]:
            try:
                vectors.extend(self._post(batch, BATCH_SECONDS))
            except _TooManyTexts:
                size = len(batch) // 2
        # Only now is it known that the size was the cause, and not one of the texts.
        self._batch = size
        return np.array(vectors)

    def encode_request(self, text: str) -> Encoding:
        return Encoding(self._post([text], REQUEST_SECONDS)[0])

    def _post(self, texts: Sequence[str], seconds: float, length: int = MAX_LENGTH) -> Floats:
        body = {"input": [text[:length] for text in texts], "encoding_format": "float"}
        try:
            items = sorted(self._api.post("embeddings", body, seconds)["data"], key=lambda item: item.get("index", 0))
            vectors = np.array([item["embedding"] for item in items], np.float32)
            count, width = vectors.shape
        except InputRefused as error:
            if length > SAFE_LENGTH < max(map(len, texts)):
                return self._post(texts, seconds, SAFE_LENGTH)
            raise (_TooManyTexts if len(texts) > 1 else EncoderFailed)(str(error)) from None
        except ModelApiFailed as error:
            raise EncoderFailed(str(error)) from None
        except (LookupError, TypeError, ValueError, AttributeError):
            raise EncoderFailed("its answer is not a list of embeddings") from None
        if count != len(texts) or not width or self._width not in (0, width) or not np.isfinite(vectors).all():
            raise EncoderFailed("its answer does not have one usable embedding for each text")
        return unit(vectors)


class NotDownloaded(EncoderFailed):
    pass


def is_wanted() -> bool:
    return settings.REACH_ENCODER.lower() != "none"


def load_encoder(*, may_download: bool) -> Encoder:
    """Load and try the encoder that the settings name. Raises `EncoderFailed`."""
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
