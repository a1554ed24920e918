"""The shape of an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from routing.search.lexical import Floats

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


class EncoderFailed(Exception):
    """The message is shown to operators, so it names the cause and holds no secret."""


class Encoding(NamedTuple):
    whole: Floats
    # One row for each token, where the model gives them.
    parts: Floats | None = None


class Encoder(ABC):
    """Used from many threads at once. All vectors have length 1."""

    # Differs whenever the same text could get another vector.
    identity: str

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Floats:
        """One row for each text."""

    def encode_request(self, text: str) -> Encoding:
        return Encoding(self.encode([text])[0])

    def rescaled(self, cosines: Floats) -> Floats:
        """As the default model would give them. Some models put every pair of texts above 0.7."""
        unrelated, related = self.yardstick
        stretch = np.float32((RELATED - UNRELATED) / (related - unrelated))
        return (cosines - np.float32(unrelated)) * stretch + np.float32(UNRELATED)

    @cached_property
    def yardstick(self) -> tuple[float, float]:
        cosines = self.encode(list(_YARDSTICK)) @ self.encode(list(_YARDSTICK.values())).T
        fits = np.eye(len(_YARDSTICK), dtype=bool)
        unrelated, related = float(cosines[~fits].mean()), float(cosines[fits].mean())
        if not related > unrelated + 0.005:
            raise EncoderFailed("its vectors do not tell related texts from unrelated ones")
        return unrelated, related


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
