# Microsoft's public copy of the photos (about 800 MB), which needs no account.
# It has no test images, so there is no submission.
model_dir: runs/petimages
data:
  source: https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F/kagglecatsanddogs_5340.zip
model:
  name: resnet50
  weights: imagenet
phases:
  - {train: head, image_size: 224}
