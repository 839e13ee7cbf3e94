"""The run loop, the head solver and the two engines."""
