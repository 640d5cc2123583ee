"""The sizes at which a fit takes another route to the same answer."""

from dataclasses import dataclass


@dataclass
class Thresholds:
    """Each was chosen by timing, or for accuracy. Tests change them to force a route on few rows."""

    # Blocks.
    fewest_block_rows: int = 2**15
    most_block_rows: int = 2**18
    large_table: int = 2**18  # Rows, above which plain sorted columns are read in larger blocks.
    long_run: int = 8  # Rows of a key together, above which rows are not taken as scattered.
    few_runs: int = 16  # A block with no more is quick to sort a column at a time.
    packed_cells: int = 2**23  # That may be copied to records at one time, however small the table.
    sorted_cells: int = 2**18  # In a block that is taken from records, and then stays in the cache.
    variants_a_job: int = 256

    # Layouts.
    short_run: int = 48  # Rows, up to which runs are taken eight at a time.
    worth_compiling: int = 256  # Fewer short runs among long ones do not repay their own kernel.
    widest_across: int = 200  # Eight triangles of more columns would not stay in the cache.
    widest_penalised_across: int = 40  # A wider model gains more from updating its own factor.

    # Merging.
    pending_bytes: int = 2**23  # Of states, or of clusters' scores, held before they are merged.

    # Accuracy. Cross-products lose as many bits as the logarithm of the amplification; 37 remain.
    max_amplification: float = 2.0**16
    max_error_bound: float = 2.0**17  # Roundings, above which estimates are refined.
    max_cancellation: float = 2.0**12  # The amplification, counting what absorbed effects take off.
    aside_share: float = 1 / 16  # Of all rows: doubtful groups with no more are held in memory.
    aside_cells: int = 2**22

    # Tables.
    table_cells: int = 2**17  # The coefficients whose rows of a table one task makes.

    # Cross-validation.
    fold_bytes: int = 2**22  # Of the folds' states that one task takes.

    # Windows.
    chunk_bytes: int = 2**23  # Of states, which then stay in the cache from one step to the next.
    suffix_bytes: int = 2**21  # Of states, up to which eight stretches are swept at a time.


THRESHOLDS = Thresholds()
