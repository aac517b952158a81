"""A script that mounts overlays which no other process sees, and then becomes the command: `mounting.py PLAN ARGV...`.

If anything fails, the command is not started, and the reason is left beside the plan.
"""

import ctypes
import json
import os
import shutil
import signal
import sys
from typing import Any

FAILURE_SUFFIX = ".failure"
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _enter_namespace(*, is_privileged: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWNS | (0 if is_privileged else _CLONE_NEWUSER))
    if not is_privileged:
        # The user stays who they are, and loses the right to mount when the command starts.
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)


def _prepare(plan: dict[str, Any]) -> None:
    _enter_namespace(is_privileged=plan["is_privileged"])
    features = "volatile,metacopy=off," + ("redirect_dir=on" if plan["is_privileged"] else "userxattr")
    # By descriptor, since a path may hold a comma or a colon, and an earlier overlay may hide it.
    opened = [[f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}" for folder in layer] for layer in plan["layers"]]
    for (place, _, _), (lower, upper, work) in zip(plan["layers"], opened, strict=True):
        options = f"lowerdir={lower},upperdir={upper},workdir={work},{features}"
        _call("mount", b"overlay", os.fsencode(place), b"overlay", ctypes.c_ulong(0), options.encode())
    for path in filter(os.path.lexists, plan["absent"]):
        os.unlink(path)
    for path, staged in plan["sources"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        shutil.copyfile(staged, path)
        os.utime(path, ns=(os.stat(staged).st_mtime_ns,) * 2)  # That tells it from one that the command writes.
    os.chdir(plan["root"])


def main(plan_file: str, *command: str) -> None:
    try:
        with open(plan_file, encoding="utf-8") as file:
            _prepare(json.load(file))
    except OSError as error:
        with open(plan_file + FAILURE_SUFFIX, "w", encoding="utf-8") as file:
            file.write(error.strerror or str(error))
        sys.exit(1)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
