"""How much `jaxrewrite profile` slows the command that it watches: `profile_overhead.py [FOLDER...]`.

Each folder holds a `main.py`; by default the programs of `slow_programs/` are used. A plain and a watched run go at
once, so that a busy machine slows both alike, and their processor times are compared.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The shell times the program itself, so that our own analysis is left out.
TIMED = f"""bash -c 'TIMEFORMAT="timed %U %S"; time "$0" main.py' {sys.executable}"""
PROFILED = [sys.executable, "-m", "jaxrewrite", "profile", "--run", TIMED]


def timed(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return sum(map(float, done.stderr.rpartition("timed ")[2].split()[:2]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given, ratios = parser.parse_args(), []
    for program in given.folders or sorted(Path(__file__).with_name("slow_programs").glob("*.py")):
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
            if program.is_dir():
                shutil.copytree(program, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("by_hand"))
            else:
                shutil.copy(program, Path(folder, "main.py"))
            pairs = [list(pool.map(timed, (["sh", "-c", TIMED], PROFILED), [folder] * 2)) for _ in range(given.rounds)]
        plain, watched = map(sum, zip(*pairs, strict=True))
        ratios.append(watched / plain - 1)
        print(f"{program.stem:<20}{plain / given.rounds:5.1f} s  {ratios[-1]:+5.0%}", flush=True)
    print(f"median {statistics.median(ratios):+.0%}, most {max(ratios):+.0%}")


if __name__ == "__main__":
    main()
