"""One file for each family of networks; `config/architectures.py` lists them."""
