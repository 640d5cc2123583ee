"""Remake each script's answers. Needs R with car, sandwich, lmtest, leaps, glmnet and jsonlite."""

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
        for script in HERE.glob("*.R"):
            subprocess.run(["Rscript", script, folder, script.with_suffix(".json")], check=True)
