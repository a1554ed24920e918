"""A sentence encoder in ONNX form, from a folder or from Hugging Face."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from routing.search.encoders.base import Encoder, EncoderFailed, Encoding, unit
from routing.search.lexical import Floats

# Each library reports on its use to its maker unless told not to before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

# Smallest first.
MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
TOKENIZER_FILE = "tokenizer.json"
MAX_TOKENS = 256


class LocalEncoder(Encoder):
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
        """A model that pools by itself gives one row."""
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
