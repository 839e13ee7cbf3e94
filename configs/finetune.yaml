# Your own photos: a head on frozen features, then the network too. The run keeps the better one.
# The stages that train, the rate, the batch size and the length are chosen for the model and the
# number of photos. On a CPU, for a quicker run, add model.name=resnet18 phases.0.image_size=128.
model_dir: runs/finetune
data:
  source: photos
model:
  name: resnet50
  weights: imagenet
phases:
  - {train: head, image_size: 224}
  - {train: auto}
