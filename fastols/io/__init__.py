"""Tables in and tables out: sources to Arrow, and results back to the type that came in."""
