import json

import pytest

from dogs_cats import UserError
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.preprocessing import with_preprocessing


@pytest.mark.parametrize("stated", [{"do_rescale": False}, {"rescale_factor": 1 / 127.5}])
def test_weights_that_expect_pixels_on_another_scale_are_refused(stated, tmp_path):
    def read(**more):
        path = tmp_path / "config.json"
        path.write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3} | more))
        return with_preprocessing(Backbone.named("vit_base"), "weights", lambda name: path)

    assert read(do_rescale=True, rescale_factor=0.00392156862745098).mean == (0.5, 0.5, 0.5)
    with pytest.raises(UserError, match=next(iter(stated))):
        read(**stated)
