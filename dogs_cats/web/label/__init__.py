"""`dogs-cats label`: a page on which a person labels photos, helped by a head that learns meanwhile."""
