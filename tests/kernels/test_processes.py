"""Life as a process: forks, threads, the kernel cache, signals, full disks and terminals."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastols.kernels.cache import cache_folders
from tests.support import DATA, ROOT, run_python

pty = pytest.importorskip("pty", reason="These need a POSIX system")

PENGUINS = DATA / "penguins.parquet"
# Needs few kernels, so that a cold cache costs little.
SMALL_FIT = """
import fastols
data = {"x": [0.0, 1, 2, 3], "y": [1.0, 4, 3, 8]}
print(round(fastols.ols("y ~ x", data).coef()["x"][0].as_py(), 9))
"""
SLOPE = "2.0\n"
NO_COMPILING = "import numba.core.dispatcher as d; d._FunctionCompiler.compile = None\n"
LARGE_DATA = """
import fastols, numpy as np
rng = np.random.default_rng(0)
data = {"g": rng.integers(0, 99, 200_000), "x": rng.random(200_000), "y": rng.random(200_000)}
def fit(_=None):
    return fastols.ols("y ~ x", data, by="g", threads=2).tidy()
"""


def output_of(script, *arguments, **options):
    result = run_python("-c", script, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def environment(**changes):
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    return inherited | {name: str(value) for name, value in changes.items()}


def on_a_terminal(script, **options):
    """What a script shows when its standard error is a terminal."""
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-c", script], b""
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=terminal, cwd=ROOT, **options
    ) as process:
        os.close(terminal)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
            while text := file.read(4096):
                shown += text
    assert process.returncode == 0, shown
    return shown.decode()


def test_after_a_fork():
    script = """
import multiprocessing
before = fit()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(all(table.equals(before) for table in pool.map(fit, range(4))))
"""
    assert output_of(LARGE_DATA + script) == "True\n"


def test_from_many_threads_at_once():
    script = """
from concurrent.futures import ThreadPoolExecutor
tables = list(ThreadPoolExecutor(8).map(fit, range(16)))
print(all(table.equals(fit()) for table in tables))
"""
    assert output_of(LARGE_DATA + script) == "True\n"


def test_in_a_thread_that_outlives_the_main_one():
    script = """
import threading
def late():
    threading.main_thread().join()
    print(fit().equals(before), len(fastols.select_terms("y ~ x", data, by="g")))
before = fit()
threading.Thread(target=late).start()
"""
    assert output_of(LARGE_DATA + script) == "True 99\n"


KERNEL_FILE = """
import pathlib, sys
from fastols.kernels.solver import solve_models
if len(sys.argv) > 1:  # An upgrade, after the import.
    pathlib.Path(sys.argv[1]).write_text("")
print(solve_models.__closure__[0].cell_contents[0]._cache.edition)
"""


def test_a_cache_entry_belongs_to_the_source_that_was_imported(tmp_path):
    def entry(place, *arguments):
        return output_of(KERNEL_FILE, *arguments, cwd=tmp_path, env=environment(PYTHONPATH=place))

    def zipped(name):
        return shutil.make_archive(tmp_path / name, "zip", site)

    site = tmp_path / "site"
    shutil.copytree(
        ROOT / "fastols", site / "fastols", ignore=shutil.ignore_patterns("__pycache__")
    )
    callee, old = site / "fastols/kernels/triangles.py", zipped("old")
    callee.write_text(callee.read_text() + "# Another release.\n")
    assert entry(old) == entry(ROOT) != entry(zipped("new")) == entry(site, callee)


def test_kernels_import_each_other_in_the_one_form_that_the_cache_follows():
    for path in (ROOT / "fastols/kernels").rglob("*.py"):
        assert not re.search(
            r"import fastols|from (\.|fastols\.kernels(\.simd)? )|^ +from fastols",
            path.read_text(),
            re.MULTILINE,
        ), path


def test_a_terminal_that_lacks_a_letter(tmp_path):
    (tmp_path / "d.csv").write_text("g,y\nŁódź,1\nŁódź,2\n", "utf-8")
    arguments = "fit", tmp_path / "d.csv", "y ~ 1", "--by", "g", "--table", "coef"
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert (
        "\\u0141ód\\u017a"
        in run_python("-m", "fastols", *arguments, env=env, encoding="cp1252").stdout
    )


def test_a_cold_cache_survives_a_race_and_damage(tmp_path):
    """One test, since each filling of the cache takes seconds."""
    env = environment(NUMBA_CACHE_DIR=tmp_path)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: output_of(SMALL_FIT, env=env), range(2))) == [SLOPE] * 2
    assert on_a_terminal(NO_COMPILING + SMALL_FIT, env=env) == ""

    cut, changed, *_ = sorted((tmp_path / "fastols").iterdir(), key=os.path.getsize)
    cut.write_bytes(cut.read_bytes()[:100])
    changed.write_bytes(changed.read_bytes()[:-50] + bytes(50))
    assert on_a_terminal(SMALL_FIT, env=env).count("compiling its kernels") == 1
    assert output_of(NO_COMPILING + SMALL_FIT, env=env) == SLOPE


def test_a_read_only_install_and_home(tmp_path):
    """Files stand where the cache's folders would, which stops root too."""
    shutil.copytree(
        ROOT / "fastols", tmp_path / "fastols", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "fastols/kernels/__pycache__").touch()
    (tmp_path / "home").touch()
    env = environment(HOME=tmp_path / "home", TMPDIR=tmp_path)
    assert output_of(SMALL_FIT + "print(fastols.__path__[0])", cwd=tmp_path, env=env).split() == [
        SLOPE.strip(),
        str(tmp_path / "fastols"),
    ]
    assert not list(tmp_path.rglob("*.kernel"))


def test_compile_says_if_it_has_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    script = """
import pathlib, sys, numpy
from fastols.api import warmup
from fastols.kernels.cache import Team
from fastols.kernels.moves import find_doubles
warmup.EXERCISES[0] = lambda: find_doubles(0, 0, numpy.zeros(0, int))
warmup._attempt(0, Team(pathlib.Path(sys.argv[1]), portable=False))
"""
    result = run_python("-c", script, tmp_path, env=environment(NUMBA_CACHE_DIR=tmp_path / "file"))
    assert "DataError: No cache folder can be written" in result.stderr


def test_compile_leaves_nothing_to_compile():
    result = run_python("-m", "fastols", "compile", "--this-machine")
    assert "The kernels are compiled" in result.stdout, result.stderr
    assert re.search(r"^1 of (\d+) steps.*^\1 of \1 steps", result.stderr, re.M | re.DOTALL)
    # Other tests fill the same cache, so once the exercises are over that is closed too.
    script = """
import gc, importlib, pkgutil, sys, fastols, numba, pyarrow.parquet as pq
from fastols.api.warmup import EXERCISES
from fastols.kernels.cache import DiskCache
for exercise in EXERCISES:
    exercise()
for module in pkgutil.walk_packages(fastols.kernels.__path__, "fastols.kernels."):
    importlib.import_module(module.name)
kernels = [one for one in gc.get_objects() if isinstance(one, numba.core.dispatcher.Dispatcher)]
kernels = [one for one in kernels if isinstance(one._cache, DiskCache)]
missed = [one._cache.edition for one in kernels if len(one.signatures) != 1]
assert kernels and not missed, missed
DiskCache.load_overload = None
data, y = pq.read_table(sys.argv[1]), "body_mass_g ~ "
for vcov in ("HC3", fastols.Cluster("island"), fastols.DriscollKraay(2, "year"), "classical"):
    fit = fastols.ols(y + "sex * bill_depth_mm", data, by="species", weights="year", vcov=vcov)
    fit.tidy(), fit.glance(), fit.cov(), fit.vif(), fit.diagnose(), fit.wald_test("sex")
    fit.augment(["dfbetas", "cooks_d"]), fit.predict(data, "prediction"), fit.summary()
fit.anova(2), fit.lines("bill_depth_mm"), fit.with_rows(data, "again").tidy()
fastols.ols(y + "poly(year, 2) + each('bill_*')", data).tidy()
fastols.ols(y + "year", data.to_reader()).tidy()
fastols.compare([y + "1", y + "sex"], data), fastols.corr(data), fastols.describe(data)
for method in ("exhaustive", "forward", "backward"):
    fastols.select_terms(y + ".", data, method=method, top=2 if method == "exhaustive" else 1).tidy()
for window in (30, None, "2i"):
    fits = fastols.rolling(y + "sex", data, window=window, order_by="year", min_obs=5)
    fits.tidy(), fits.glance(), fits.augment()
"""
    output_of(NO_COMPILING + script, PENGUINS)


LONG_JOBS = {
    "fit": """
import itertools, pyarrow as pa
batch = pa.record_batch(data)
def work(long):
    batches = itertools.repeat(batch, 10**9 if long else 2)
    fastols.ols("y ~ x", pa.RecordBatchReader.from_batches(batch.schema, batches), by="g", threads=2)
""",
    "search": """
import polars  # Its handler of Ctrl-C makes the system resume a wait.
def work(long):
    noise = {"X": rng.normal(size=(44, 40 if long else 3)), "y": rng.normal(size=44)}
    fastols.select_terms("y ~ X", noise, criterion="adj_r_squared", top=1000, max_terms=20)
""",
}


@pytest.mark.parametrize("job", LONG_JOBS)
def test_ctrl_c_stops_within_a_second(job):
    start = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
"""
    script = """
work(long=False)
try:
    print("started", flush=True)
    work(long=True)
except KeyboardInterrupt:
    print("stopped", flush=True)
"""
    command = [sys.executable, "-c", start + LARGE_DATA + LONG_JOBS[job] + script]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT)
    try:
        assert process.stdout.readline() == "started\n"
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        sent = time.monotonic()
        assert process.stdout.readline() == "stopped\n"
        assert time.monotonic() - sent < 1
        assert process.wait(10) == 0  # No thread works on.
    finally:
        process.kill()
        process.communicate()


# With SIGXFSZ ignored, a write past the limit fails as on a full disk; by default it kills.
LIMITED_COMMAND = """
import resource, signal, sys
from fastols import cli
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv.pop(1)))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
cli.main()
"""


@pytest.mark.parametrize(
    ("option", "name", "killed"),
    [
        ("--save", "old.parquet", True),
        ("-o", "old.csv", True),
        ("--save", "old.parquet", False),
        ("-o", "old.parquet", False),
        ("-o", "old.csv", False),
        ("-o", "old.jsonl", False),
    ],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, option, name, killed):
    arguments = [
        "fit",
        DATA / "gapminder.parquet",
        "lifeExp ~ year",
        "--by",
        "country",
        option,
        tmp_path / name,
    ]
    assert run_python("-m", "fastols", *arguments).returncode == 0
    old = (tmp_path / name).read_bytes()
    result = run_python("-B", "-c", LIMITED_COMMAND, "SIG_DFL" if killed else "SIG_IGN", *arguments)
    assert (tmp_path / name).read_bytes() == old
    assert result.returncode == (-signal.SIGXFSZ if killed else 2), result.stderr
    if not killed:
        assert result.stderr.startswith(f"Error: Cannot write {tmp_path / name}")
        assert os.listdir(tmp_path) == [name]


SLOW_FIT = """
import time, fastols, pyarrow as pa
batch = pa.record_batch({{"y": [1.0, 2.0] * 150_000}})
batches = (time.sleep({seconds}) or batch for _ in range(2))
fastols.ols("y ~ 1", pa.RecordBatchReader.from_batches(batch.schema, batches), progress={progress})
"""


@pytest.mark.parametrize(
    ("progress", "seconds", "shown"), [(None, 1.1, True), (True, 0, True), (False, 1.1, False)]
)
def test_the_bar_on_a_terminal(progress, seconds, shown):
    script = SLOW_FIT.format(progress=progress, seconds=seconds)
    assert ("Fitting" in on_a_terminal(script, env=os.environ | {"TERM": "xterm"})) == shown


def test_no_bar_in_a_log_unless_asked_for():
    assert run_python("-c", SLOW_FIT.format(progress=None, seconds=1.1)).stderr == ""
    assert "Fitting" in run_python("-c", SLOW_FIT.format(progress=True, seconds=0)).stderr


def test_the_command_runs_from_a_wheel(tmp_path):
    built = run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    assert built.returncode == 0, built.stderr
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site"
    run_python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        "--target",
        site,
        wheel,
        check=True,
    )
    (tmp_path / "data.csv").write_text("x,y\n0,1\n1,4\n2,3\n3,8\n")
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/fastols").symlink_to(cache_folders()[0])  # Spares a compilation.
    # Python lists what it imports, which shows that the checkout played no part.
    env = environment(PYTHONPATH=site, PYTHONVERBOSE=1, NUMBA_CACHE_DIR=tmp_path / "cache")
    arguments = ["fit", "data.csv", "y ~ x", "--table", "coef"]
    result = run_python(site / "bin/fastols", *arguments, cwd=tmp_path, env=env)
    assert result.stdout.split()[-3:] == ["1", "2", "ok"]
    assert str(site / "fastols/cli/commands.py") in result.stderr
    assert str(ROOT / "fastols/__init__.py") not in result.stderr
