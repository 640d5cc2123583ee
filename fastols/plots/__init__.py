"""One module for each plot: its numbers, then its drawing."""

try:
    import jinja2  # noqa: F401
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Plots and reports need the extra [plot], and {error.name} is not installed. "
        'In a clone of fastols, run: pip install ".[plot]"',
        name=error.name,
    ) from None
