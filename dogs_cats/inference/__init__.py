"""What commands do with a finished run: predict, submit, export."""
