"""The limits of control groups."""

import os

import pytest

from fastols import machine

VERSION_1 = "5:memory:/pods/job\n4:cpu,cpuacct:/pods/job\n"


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/pods/job\n",
            {"pods/cpu.max": "150000 100000", "pods/job/cpu.max": "max 100000"}
            | {"pods/job/memory.max": "1000000", "pods/memory.max": "max"},
        ),
        ("0::/\n", {"cpu.max": "200000 100000", "memory.max": "1000000"}),
        (
            VERSION_1,
            {"cpu/pods/job/cpu.cfs_quota_us": "20", "cpu/pods/job/cpu.cfs_period_us": "10"}
            | {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}
            | {"memory/pods/memory.limit_in_bytes": "1000000"},
        ),
    ],
)
def test_the_tightest_limit_above_the_process_binds(tmp_path, monkeypatch, own, files):
    for name, text in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_cpu_quota", machine._cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (machine.default_threads(), machine.memory_limit()) == (2, 1_000_000)
