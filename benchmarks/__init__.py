"""Times fastols beside its rivals, and checks that their answers agree.

    pytest benchmarks --benchmark-json=all.json
    pytest benchmarks -k lasso --benchmark-json=again.json    # -k "[lasso]" for that case alone
    python -m benchmarks.publish all.json again.json

`workloads` makes the data, `rivals` holds the other tools, and `cases` pairs them with a fastols
call and a target. `test_speed` runs those; the other tests record measures through `limits`.
No test asserts a time: a missed target shows in the published tables.
"""
