"""`dogs-cats serve`: a run behind HTTP, with a page to try it on."""
