"""What turns images into probabilities, and the features that it does so with."""
