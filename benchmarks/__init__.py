"""Times fastols beside its rivals, and checks that their answers agree.

    pytest benchmarks --benchmark-json=results.json    # -k selects cases
    python -m benchmarks.publish results.json

`workloads` makes the data, `rivals` holds the other tools, and `cases` pairs them with a fastols
call and a target. No test asserts a time: a missed target shows in the published tables.
"""
