# A better model of `phone`'s size, in minutes: MobileNet's upper stages learn two large models' answers.
# Then: dogs-cats export runs/phone_best --format litert --quantize int8 --size 320 --out model.tflite
model_dir: runs/phone_best
data:
  source: photos
model:
  name: mobilenet_v3_large
  weights: imagenet
phases:
  - {train: head, image_size: 320, eval_crop_fraction: null, frozen_precision: float32}
  - train: stage3
    distill_from: [siglip2_base, dinov2_small]
    epochs: 20
    epochs_between_evals: 10
    learning_rate: 2e-4
runtime:
  precision: float32  # on a CPU, depthwise convolutions' gradients are slower in bfloat16
