# Any photos: it tries pretrained models on a sample, and spends time only where that buys log loss.
# Every labelled photo trains, and cross-validation scores. Add model.time_budget_seconds=N to
# make it quicker, or to let it try larger models.
model_dir: runs/auto
data:
  source: photos
  validation_fraction: 0
model:
  name: auto
phases:
  - {train: head, image_size: 224, frozen_precision: auto}
