"""`model.name: auto`: choosing backbones and views, and how to combine them."""
