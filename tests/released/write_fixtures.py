"""Write an archive of records and runs for later releases to open. Run it with the release itself:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python write_fixtures.py OUT.tar.xz

`88f1ca5.tar.xz` came from that commit. Never write a released archive again; add another.
"""

import json
import random
import shutil
import signal
import sys
import tarfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from dogs_cats.config_file import presets
from safetensors.numpy import save_file

from dogs_cats import Hook, Stopped, load_config, load_run, train_and_evaluate
from dogs_cats.cli import main
from dogs_cats.data import cartoons
from dogs_cats.models.model import initial_weights, weight_shapes

FOLDER = Path("/tmp/dogs_cats_release")
LIVE_CHANNELS = 6
# The gradient phase leaves most keys unset, so that a changed default shows.
SETTINGS = [
    f"model.weights={FOLDER}/narrow.safetensors",
    "phases=[{train: head, image_size: 24}, {train: all, image_size: 24, epochs: 8}]",
    "log_every_steps=1",
    "runtime.num_gpus=0",
]


class StopAtStep3(Hook):
    def after_step(self, step, control):
        if step.step == 3:
            signal.raise_signal(signal.SIGINT)


def write_narrow_weights():
    """Channels that start at zero stay there, so the archive compresses to almost nothing."""
    weights = initial_weights(weight_shapes("cifar_resnet8", 2), 0)
    for name, array in weights.items():
        if name.endswith(".weight") and name != "fc.weight":
            array[LIVE_CHANNELS:] = 0
            if array.ndim == 4:
                array[:, LIVE_CHANNELS:] = 0
                array *= (array.shape[1] / LIVE_CHANNELS) ** 0.5
    save_file(weights, FOLDER / "narrow.safetensors")


def train(name, hooks=()):
    places = [f"model_dir={FOLDER / name}", f"data.source={FOLDER / 'photos'}"]
    return train_and_evaluate(load_config("demo", [*SETTINGS, *places]), hooks)


shutil.rmtree(FOLDER, ignore_errors=True)
names = [f"train/{('cat', 'dog')[n % 2]}.{n}.jpg" for n in range(80)]
names += [f"test/{n}.jpg" for n in range(1, 7)]
for number, name in enumerate(names):
    (FOLDER / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
    cartoons.draw(number % 2, random.Random(name)).reduce(2).save(FOLDER / "photos" / name)
write_narrow_weights()
with suppress(SystemExit):
    main(["convert", str(FOLDER / "photos"), "--out", str(FOLDER / "records")])
train("finished")
with suppress(Stopped):
    train("stopped", [StopAtStep3()])

run = load_run(FOLDER / "finished")
expected = {
    "settings": SETTINGS,
    "presets": {name: load_config(name).as_dict() for name in presets()},
    "probabilities": {name: run.predict(FOLDER / "photos" / name)[0].tolist() for name in names},
    "scores": asdict(run.evaluate(FOLDER / "photos")),
}
(FOLDER / "expected.json").write_text(json.dumps(expected))
with tarfile.open(sys.argv[1], "w:xz") as archive:
    for path in sorted(FOLDER.iterdir()):
        archive.add(path, path.name)
