"""An OpenAI-compatible embeddings endpoint."""

from collections.abc import Sequence

import numpy as np

from routing.search.encoders.base import Encoder, EncoderFailed, Encoding, unit
from routing.search.lexical import Floats
from routing.search.model_api import InputRefused, ModelApi, ModelApiFailed

# An agent is waiting, and words alone give it a fair answer at once.
REQUEST_SECONDS = 2
BATCH_SECONDS = 30
# Within what most servers take at their defaults. One that takes fewer gets half as many, until it accepts.
BATCH = 32
MAX_LENGTH = 1500
# Chinese takes a token a character, and many servers refuse a text of more than 512.
SAFE_LENGTH = 400


class _TooManyTexts(EncoderFailed):
    """The endpoint refused several texts, although none of them was long."""


class EndpointEncoder(Encoder):
    def __init__(self, url: str, model: str, key: str) -> None:
        self._api = ModelApi(url, model, key)
        self._width, self._batch = 0, BATCH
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
