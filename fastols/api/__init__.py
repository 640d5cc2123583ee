"""The public functions and classes. They check arguments, and call down."""
