# A few hundred of your own photos, in a folder for each class, however unbalanced.
# Thirty validation images would say little, so every photo trains and cross-validation scores.
model_dir: runs/photos
data:
  source: photos
  validation_fraction: 0
model:
  name: resnet50
  weights: imagenet
phases:
  - {train: head, image_size: 224, class_weights: balanced}
