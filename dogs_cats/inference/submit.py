"""`dogs-cats submit`: a submission from one finished run, or from a blend of several."""

from collections.abc import Sequence
from pathlib import Path

from dogs_cats.base.errors import UserError
from dogs_cats.inference import run_records, submission
from dogs_cats.predictors import loading
from dogs_cats.predictors.blend import BlendScores
from dogs_cats.predictors.predictor import Images
from dogs_cats.runs.folder import finished_run


def submit(
    paths: Sequence[str], source: str | None, out: Path, hard_labels: bool
) -> BlendScores | None:
    """Writes `out`. The first run gives the settings, and the images unless `source` does."""
    folders = [finished_run(path) for path in paths]
    loaded, config = loading.load(folders), folders[0].read_config()
    if not loaded.predictor.classes_named:
        raise UserError(f"{', '.join(paths)}: {submission.UNNAMED_CLASSES}")
    records = (
        run_records.other(config.data, loaded.predictor.pixel_range, source, "submit")
        if source
        else run_records.own(folders[0])
    )
    if not submission.wanted(records):
        raise UserError(
            f"{paths[0]} has no test images with ids of their own. Give them with --source."
        )
    extractor = loading.start_extractor(config.runtime)
    predicted = loaded.predictor.probabilities(Images.of_split(records, "test"), extractor)
    settings = config.submission.model_copy(update={"hard_labels": True} if hard_labels else {})
    submission.write(out, records, predicted, loaded.predictor, settings)
    return loaded.blend_scores
