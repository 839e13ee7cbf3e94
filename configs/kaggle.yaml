# Kaggle's download to a submission: frozen ImageNet features and a cross-validated head.
model_dir: runs/kaggle
data:
  source: dogs-vs-cats-redux-kernels-edition.zip
model:
  name: resnet50
  weights: imagenet
phases:
  - {train: head, image_size: 224}
