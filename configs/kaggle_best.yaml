# The best log loss that a CPU reaches: the head sees each photo whole and, larger, its centre.
# Cross-validation scores it, and then it is fitted on every labelled photo.
model_dir: runs/kaggle_best
data:
  source: dogs-vs-cats-redux-kernels-edition.zip
  validation_fraction: 0
model:
  name: resnet50
  weights: imagenet
phases:
  - train: head
    eval_views:
      - {size: 288, crop_fraction: null, flip: true}
      - {size: 352, flip: true}
