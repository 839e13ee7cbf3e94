"""`python -m dogs_cats.train`, which is `dogs-cats train`."""

import sys

from dogs_cats.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
