"""SigLIP 2's text tower, in NumPy. It reads its weights a layer at a time, so it needs little memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from dogs_cats.base import signals
from dogs_cats.models import arithmetic, published
from dogs_cats.models.architectures import siglip

TOKENIZER_FILE = "tokenizer.model"
_TOKENS = 64
_PHRASES_AT_ONCE = 16


def encode(phrases: Sequence[str]) -> Iterator[np.ndarray]:
    """Each phrase's features in turn, of length 1. Raises `published.DownloadError`."""
    return _encoded(phrases, *_download())


def _encoded(phrases: Sequence[str], weights: Path, tokenizer: Path) -> Iterator[np.ndarray]:
    try:
        tokens = _tokens(tokenizer, phrases)
        for start in range(0, len(tokens), _PHRASES_AT_ONCE):
            with safetensors.safe_open(weights, "numpy") as file:
                features = _Tower(file).features(tokens[start : start + _PHRASES_AT_ONCE])
            yield from arithmetic.unit_length(features)
    except (safetensors.SafetensorError, RuntimeError) as error:  # the latter is the tokenizer's
        raise published.DownloadError(
            f"The text model's files are damaged ({error}). Delete {weights.parents[2]}, "
            "and they are downloaded again."
        ) from None


def _download() -> tuple[Path, Path]:
    source = siglip.PUBLISHED
    remedy = (
        f"Could not download the text model, {source.repo} ({source.download}). Check the network, "
        f"or set HF_ENDPOINT to a mirror. Or run `hf download {source.repo} --revision "
        f"{source.revision}` on another machine, and copy its ~/.cache/huggingface to this one."
    )
    try:
        weights = published.weights_of(source)
        tokenizer = published.from_hub(source.repo, TOKENIZER_FILE, source.revision)
    except published.DownloadError:
        raise published.DownloadError(remedy) from None
    if tokenizer is None:
        raise published.DownloadError(remedy)
    return weights, tokenizer


def _tokens(tokenizer_file: Path, phrases: Sequence[str]) -> np.ndarray:
    """[phrases, tokens], as in its training: in lower case, cut or padded, with an end mark."""
    import sentencepiece

    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=tokenizer_file.read_bytes())
    tokens = np.full((len(phrases), _TOKENS), tokenizer.pad_id())
    for row, phrase in zip(tokens, phrases, strict=True):
        text = phrase.lower().encode(errors="replace")  # a folder's name need not be Unicode
        own = [*tokenizer.encode(text)[: _TOKENS - 1], tokenizer.eos_id()]
        row[: len(own)] = own
    return tokens


class _Tower:
    """Its `x` is [phrases, tokens, width]. Every token attends to all, the padding included."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def features(self, tokens: np.ndarray) -> np.ndarray:
        x = self._embedded(tokens)
        for number in range(siglip.DEPTH):
            signals.check()
            name = f"encoder.layers.{number}"
            x = x + self._attention(self._norm(x, f"{name}.layer_norm1"), f"{name}.self_attn")
            y = self._dense(self._norm(x, f"{name}.layer_norm2"), f"{name}.mlp.fc1")
            x = x + self._dense(siglip.gelu(y), f"{name}.mlp.fc2")
        return self._dense(self._norm(x[:, -1], "final_layer_norm"), "head")

    def _weight(self, name: str) -> np.ndarray:
        return self._file.get_tensor(f"text_model.{name}")

    def _embedded(self, tokens: np.ndarray) -> np.ndarray:
        """The whole table of tokens is 790 MB, so only the rows in use are read."""
        table = self._file.get_slice("text_model.embeddings.token_embedding.weight")
        used = np.unique(tokens)
        rows = np.concatenate([table[token : token + 1] for token in used.tolist()])
        places = self._weight("embeddings.position_embedding.weight")
        return rows[np.searchsorted(used, tokens)] + places

    def _dense(self, x: np.ndarray, name: str) -> np.ndarray:
        rows = x.reshape(-1, x.shape[-1]) @ self._weight(f"{name}.weight").T
        return (rows + self._weight(f"{name}.bias")).reshape(*x.shape[:-1], -1)

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        return siglip.normalised(x) * self._weight(f"{name}.weight") + self._weight(f"{name}.bias")

    def _attention(self, x: np.ndarray, name: str) -> np.ndarray:
        by_head = (*x.shape[:2], siglip.HEADS, -1)
        query, key, value = (
            self._dense(x, f"{name}.{part}_proj").reshape(by_head).swapaxes(1, 2) for part in "qkv"
        )
        scores = query @ key.swapaxes(2, 3) * query.shape[-1] ** -0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = shares / shares.sum(axis=-1, keepdims=True) @ value
        return self._dense(mixed.swapaxes(1, 2).reshape(x.shape), f"{name}.out_proj")
