# The best model in up to about ten times the time of `auto`. It starts as `auto` does, then tries one head on
# the features of SigLIP 2 and DINOv2, started from the class names, and keeps what cross-validation supports.
# Where frozen features do poorly, it also tunes DINOv2 and fine-tunes a ResNet-18 to blend with them.
model_dir: runs/best
data:
  source: photos
  validation_fraction: 0
model:
  name: auto
  thorough: true
phases:
  - {train: head, image_size: 224, frozen_precision: auto}
