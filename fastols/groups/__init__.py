"""Group keys: their order, their matching, and rows sorted into runs of equal keys."""
