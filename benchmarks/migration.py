"""Time what `migrate --write` takes beyond its runs of the command, beside another version of the tool.

python benchmarks/migration.py [--against EXECUTABLE] [PROGRAM ...]

A program is a script, or a folder with a `main.py`. Each version starts with an empty cache of compiled code.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PROGRAMS = Path(__file__).with_name("slow_programs")
STAMPED = "date +%s.%N >> {log}; trap 'date +%s.%N >> {log}' EXIT; {python} main.py"


def beyond_the_command(tool, program, cache):
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch, "project"), Path(scratch, "stamps")
        (folder / ".git").mkdir(parents=True)
        if program.is_dir():
            shutil.copytree(program, folder, dirs_exist_ok=True)
        else:
            shutil.copy(program, folder / "main.py")
        command = STAMPED.format(log=shlex.quote(str(log)), python=shlex.quote(sys.executable))
        arguments, environment = [*tool, "migrate", "--write", "--run", command], os.environ | {"XDG_CACHE_HOME": cache}
        start = time.perf_counter()
        done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        stamps = [float(line) for line in log.read_text().split()]
    if done.returncode > 1 or len(stamps) % 2:
        sys.exit(f"{program.name}: the tool failed, or a run was killed\n{done.stderr}")
    return seconds - sum(stamps[1::2]) + sum(stamps[::2])


def main():
    parser = argparse.ArgumentParser(description=__doc__.strip().partition("\n")[0])
    parser.add_argument("programs", nargs="*", type=Path, default=sorted(PROGRAMS.glob("*.py")))
    parser.add_argument("--against", metavar="EXECUTABLE", help="the `jaxrewrite` of another version")
    options = parser.parse_args()
    tools = {"this": [sys.executable, "-m", "jaxrewrite"]} | ({"other": [options.against]} if options.against else {})
    times = {name: [] for name in tools}
    with tempfile.TemporaryDirectory() as caches:
        for program in options.programs:
            for name, tool in tools.items():
                times[name].append(beyond_the_command(tool, program, os.path.join(caches, name)))
            print(f"{program.stem:20}", *(f"{name} {own[-1]:5.1f} s " for name, own in times.items()), flush=True)
    for name, own in times.items():
        print(f"{name}: median {median(own):.1f} s, worst {max(own):.1f} s")


if __name__ == "__main__":
    main()
