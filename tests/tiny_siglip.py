"""A stand-in for SigLIP 2, for tests that need its two towers but not what they have learned."""

import re
import uuid
import zlib
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from dogs_cats.config import Pretrained, Runtime, View
from dogs_cats.config.architectures import SIGLIP
from dogs_cats.data.images import from_pillow
from dogs_cats.models import published, text_tower
from dogs_cats.models.architectures import siglip
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.family import family_of
from dogs_cats.models.model import initial_weights
from dogs_cats.models.pretrained import initial_model
from dogs_cats.predictors import loading
from dogs_cats.predictors.images import Images


class TinyTextTower:
    def __init__(self):
        self.offline = False
        """If set, phrases that are not cached raise `DownloadError`. The vision tower still loads."""
        self.encoded = []
        """Every phrase that the text model was needed for."""
        self.meanings = {}
        """The features of a phrase that holds these words. Any other phrase gets random ones."""

    def teach(self, examples, size=224):
        """Makes words mean images (bytes or Pillow's), as in `teach({"cat": [...], "dog": [...]})`."""
        model = initial_model(Pretrained(name=SIGLIP), ("a", "b"), 0)[0].with_head({})
        extractor, views = loading.start_extractor(Runtime()), [View(size=size, crop_fraction=None)]
        means = []
        for images in examples.values():
            encoded = [each if isinstance(each, bytes) else from_pillow(each) for each in images]
            found = extractor.features(model, views, Images.loose(encoded), False, "float32")
            means.append(found.mean(axis=0))
        self.meanings |= dict(zip(examples, unit_length(np.array(means)), strict=True))

    def encode(self, phrases):
        if self.offline:
            raise published.DownloadError("Could not download the text model. Check the network.")
        self.encoded += phrases
        return iter(unit_length(np.array([self._features(phrase) for phrase in phrases])))

    def _features(self, phrase):
        for words in sorted(self.meanings, key=len, reverse=True):
            if re.search(rf"\b{re.escape(words)}\b", phrase):
                return self.meanings[words]
        random = np.random.default_rng(zlib.crc32(phrase.encode()))
        return random.standard_normal(siglip.WIDTH, np.float32)


@pytest.fixture
def tiny_siglip(monkeypatch, tmp_path_factory):
    """Makes `siglip2_base` four narrow blocks with random weights, and gives its `TinyTextTower`."""
    for name, value in {"WIDTH": 32, "DEPTH": 4, "HEADS": 2}.items():
        monkeypatch.setattr(siglip, name, value)
    # A revision of its own, so that no other test's phrases are found in the cache.
    monkeypatch.setattr(siglip, "PUBLISHED", replace(siglip.PUBLISHED, revision=uuid.uuid4().hex))
    path = tmp_path_factory.mktemp("tiny_siglip") / published.WEIGHTS_FILE
    save_file(initial_weights(family_of(SIGLIP).weight_shapes(), 0), path)
    real, tower = published.weights_of, TinyTextTower()

    def weights_of(source):
        return path if source.repo == siglip.PUBLISHED.repo else real(source)

    monkeypatch.setattr(published, "weights_of", weights_of)
    monkeypatch.setattr(text_tower, "encode", tower.encode)
    return tower
