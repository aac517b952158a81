import codecs
import os
import subprocess

import pytest

from jaxrewrite.model import Edit, SourceError
from jaxrewrite.source import load, patch, read_document, replace_file, split_lines

FILES = {
    "plain": (b"a = 1\nb = 2\nc = 3\n", b"a = 1\nb = 9\nc = 3\n"),
    "crlf": (b"a = 1\r\nb = 2\r\nc = 3\r\n", b"a = 1\r\nb = 9\r\nc = 3\r\n"),
    "mixed": (b"a = 1\r\nb = 2\nc = 3\r", b"a = 1\r\nb = 9\nc = 3\r"),
    "cr": (b"a = 1\rb = 2\rc = 3\r", b"a = 1\rb = 9\rc = 3\r"),
    "bom": (codecs.BOM_UTF8 + b"a = 1\nb = 2\n", codecs.BOM_UTF8 + b"a = 1\nb = 9\n"),
    "no final newline": (b"a = 1\nb = 2", b"a = 1\nb = 9"),
    "cookie": (b"# coding: latin-1 \xe9\nb = 2  # \xfc\n", b"# coding: latin-1 \xe9\nb = 9  # \xfc\n"),
    "separators": ("a = '\u2028\f'\nb = 2\n".encode(), "a = '\u2028\f'\nb = 9\n".encode()),
}


@pytest.mark.parametrize(("before", "after"), FILES.values(), ids=FILES)
def test_an_edit_changes_no_other_byte(before, after):
    document = load(before, "m.py")
    assert "\ufeff" not in document.text
    assert document.edited([Edit(2, 3, split_lines(document.text)[1].replace("2", "9"))]) == after


@pytest.mark.parametrize("name", ["m.py", "a b/größe.py", 'odd"\tname.py'])
@pytest.mark.parametrize(("before", "after"), FILES.values(), ids=FILES)
def test_git_applies_the_patch(tmp_path, name, before, after):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(before)
    diff = b"# a remark\n" + patch(name, before, after)
    subprocess.run(["git", "apply"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a = 1\n\nb = '\xe9'\n", "m.py:3: byte 0xe9 is not valid utf-8"),
        ("a = 1\n".encode("utf-16"), "m.py: is saved as UTF-16"),
        (b"a = 1\nb\0\n", "m.py:2: holds a null byte"),
        (b"# coding: klingon\n", "m.py:1: has a coding comment that cannot be used"),
        (b"# coding: hex\n", "m.py:1: names hex, which is not a text encoding"),
    ],
)
def test_undecodable_content_is_explained(content, message):
    with pytest.raises(SourceError) as caught:
        load(content, "m.py")
    assert str(caught.value).startswith(message)


def test_an_edit_that_the_encoding_cannot_hold_is_refused():
    with pytest.raises(SourceError, match="cannot be saved faithfully"):
        load(b"# coding: ascii\na = 1\n", "m.py").edited([Edit(2, 3, "é = 1\n")])


def test_reading_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe.py")
    with pytest.raises(SourceError, match="not a regular file"):
        read_document(tmp_path / "pipe.py")


def test_writing_keeps_the_mode_and_the_symlink(tmp_path):
    real, link = tmp_path / "real.py", tmp_path / "link.py"
    real.write_bytes(b"old")
    real.chmod(0o751)
    link.symlink_to(real)
    replace_file(link, b"old", b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o751)


@pytest.mark.parametrize(("read", "mode", "cause"), [(b"older", 0o644, "changed since"), (b"old", 0o444, "read-only")])
def test_a_changed_or_protected_file_is_not_written(tmp_path, read, mode, cause):
    file = tmp_path / "m.py"
    file.write_bytes(b"old")
    file.chmod(mode)
    with pytest.raises(SourceError, match=cause):
        replace_file(file, read, b"new")
    assert file.read_bytes() == b"old"


def test_a_full_disk_leaves_the_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    file = tmp_path / "m.py"
    file.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SourceError, match="no space left on device; it is unchanged"):
        replace_file(file, b"old", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("m.py", b"old")]
