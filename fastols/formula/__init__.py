"""From formula text to terms to a description of design columns. No data is read here."""
