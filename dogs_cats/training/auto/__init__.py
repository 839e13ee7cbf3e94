"""`model.name: auto`: choosing among backbones, and joining two of them into a cascade."""
