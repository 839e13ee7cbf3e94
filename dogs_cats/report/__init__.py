"""What a person reads about a run: the HTML report, and runs side by side."""
