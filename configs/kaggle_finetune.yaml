# The GPU recipe: a head on frozen features, then one gentle epoch of the upper stages.
model_dir: runs/kaggle_finetune
data:
  source: dogs-vs-cats-redux-kernels-edition.zip
model:
  name: resnet50
  weights: imagenet
phases:
  - {train: head, image_size: 224}
  - train: auto
    gentle: true
    image_size: 224
    eval_crop_fraction: 1.0
    min_crop_area: 0.35
    flip: true
    batch_size: 32
    freeze_batch_norm: true
    interpolation: bicubic  # bilinear needs fewer CPU cores to feed a GPU, and scores a little worse
