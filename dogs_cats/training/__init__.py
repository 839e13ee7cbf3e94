"""The run loop, its phases and hooks, and checkpoints."""
