"""Text, pictures and pages, drawn from the result tables that they are handed."""
