"""How fast `jaxrewrite check` reads installed packages, and how much memory all its processes take."""

import argparse
import importlib.util
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from jaxrewrite.source import Found, discover

CHECK = [sys.executable, "-m", "jaxrewrite", "check"]
SMALL = Path(__file__).parents[1] / "examples" / "camera.py"


def measure(label, folders, jobs):
    files = [Path(one.path) for one in discover(folders) if isinstance(one, Found) and not one.is_test]
    lines = sum(file.read_bytes().count(b"\n") for file in files)
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = psutil.Popen([*CHECK, "--format", "json", "--jobs", str(jobs), *folders], stdout=out, stderr=err)
        while process.poll() is None:
            try:
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(True))))
            except psutil.Error:
                continue
            time.sleep(0.1)
        seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        out.seek(0)
        err.seek(0)
        findings, problems = json.load(out), err.read().decode().splitlines()[:-1]
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"{label}: {len(files):,} files, {lines:,} lines, {seconds:.1f} s ({cpu:.1f} s of CPU), "
        f"{lines / seconds:,.0f} lines/s, {peak / 1e6:.0f} MB, {len(findings)} findings, status {process.returncode}"
    )
    for problem in problems:
        if not problem.startswith("..."):
            print(" ", problem)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=["jax", "flax", "scipy", "torch"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--scale", default="flax", help="the package that is also read at ten times its size")
    options = parser.parse_args()

    def folder(name):
        return importlib.util.find_spec(name).submodule_search_locations[0]

    times = []
    for _ in range(11):
        start = time.perf_counter()
        subprocess.run([*CHECK, SMALL], capture_output=True)
        times.append(time.perf_counter() - start)
    print(f"one small file: {statistics.median(times):.2f} s (median of {len(times)})")
    measure(", ".join(options.packages), list(map(folder, options.packages)), options.jobs)
    with tempfile.TemporaryDirectory() as scratch:
        for copy in range(10):
            shutil.copytree(folder(options.scale), Path(scratch, str(copy), options.scale))
        measure(f"{options.scale} once", [str(Path(scratch, "0"))], options.jobs)
        measure(f"{options.scale} ten times", [scratch], options.jobs)


if __name__ == "__main__":
    main()
