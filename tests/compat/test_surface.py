"""The names that the docs of commit f0c7faf showed still work, with the arguments that they had there."""

import enum
import inspect
import json
import pkgutil
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")


def test_every_released_name_takes_its_released_arguments():
    for name, released in json.loads((FIXTURES / "surface.json").read_text()).items():
        found = pkgutil.resolve_name(name)
        # An enum's signature is Python's own, and differs from one version to the next.
        if released and not isinstance(found, enum.EnumType):
            now = inspect.signature(found).parameters.values()
            positional = [one.name for one in now if one.kind != one.KEYWORD_ONLY]
            required = {one.name for one in now if one.default is one.empty}
            assert required <= set(released) <= {one.name for one in now}, name
            assert positional[: len(released)] == released[: len(positional)], name
