"""A fit in words and tables. Only ``printed`` works without the extra ``[plot]``."""
