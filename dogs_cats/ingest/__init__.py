"""From messy input to records."""
