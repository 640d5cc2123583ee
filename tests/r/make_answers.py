"""Remake answers.json. Needs R with car, sandwich, lmtest, leaps and jsonlite."""

import subprocess
import tempfile
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

HERE = Path(__file__).parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for path in (HERE.parent.parent / "data").glob("*.parquet"):
            pyarrow.csv.write_csv(pq.read_table(path), f"{folder}/{path.stem}.csv")
        subprocess.run(["Rscript", HERE / "answers.R", folder, HERE / "answers.json"], check=True)
