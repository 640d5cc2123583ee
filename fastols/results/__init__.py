"""What a Fit holds, and the tables that are made of it."""
