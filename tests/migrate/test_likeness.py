"""What "same output" covers."""

import io
import pickle

import numpy as np
import pytest

from jaxrewrite.migrate.outputs import first_difference
from jaxrewrite.migrate.same_results import Results, compare
from jaxrewrite.verify import written_files
from jaxrewrite.verify.running import MOST_PRINTED


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("night 1 level 0.81 (took 0 min)", "night 1 level 0.95 (took 0 min)"),
        ("elapsed 3.1s loss 0.52", "elapsed 0.4s loss 0.91"),
        ("loss 0.52, 310.5 it/s", "loss nan, 990.1 it/s"),
        ("the solver took 17 steps", "the solver took 19 steps"),
        ("it took 2.5 steps on average", "it took 3.5 steps on average"),
        ("took 1.2 s; period 2.31 s", "took 1.2 s; period 4.62 s"),
        ("2031-05-06 12:00:01,123 accuracy 0.91", "2031-05-06 12:00:09,456 accuracy 0.19"),
        ("1.0E-02", "1.0E-03"),
        ("a\nb", "a"),
    ],
)
def test_a_result_counts_wherever_it_stands(before, after):
    assert first_difference(before, after) and first_difference(before, after, before)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("level 0.81 (took 1m 12s)", "level 0.81 (took 850ms)"),
        ("Elapsed time: 3.14 seconds, loss 0.52", "Elapsed time: 0.42 seconds, loss 0.52"),
        ('{"runtime": 3.14, "loss": 0.52}', '{"runtime": 0.42, "loss": 0.52}'),
        ("3.1 s elapsed", "0.4 s elapsed"),
        ("2031-05-06 12:00:01,123 accuracy 0.91", "2031-05-07 00:00:09,456 accuracy 0.91"),
    ],
)
def test_a_reading_of_the_clock_does_not(before, after):
    assert first_difference(before, after) is None


@pytest.mark.parametrize(
    ("before", "again", "same", "different"),
    [
        ("0.52 in 3.1 s", "0.52 in 3.2 s", "0.52 in 0.4 s", "0.91 in 0.4 s"),
        ("run a8f loss 0.52", "run 77c loss 0.52", "run e0e loss 0.52", "run e0e loss 0.91"),
        ("1,0.31\n2,0.35\n3,0.39", "1,0.31\n2,0.45\n3,0.29", "1,0.01\n2,0.01\n3,0.01", "1,0.01\n7,0.01\n3,0.01"),
        ("0.52\n3.1", "0.52\n4.7", "0.52\n0.4", "0.91\n0.4"),
    ],
)
def test_only_what_varies_between_two_originals_is_excused(before, again, same, different):
    assert (first_difference(before, same, again), bool(first_difference(before, different, again))) == (None, True)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def npz(**arrays):
    np.savez_compressed(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


@pytest.fixture
def likeness(tmp_path):
    """Of runs that each wrote some files: the original, the rewrite, and perhaps the original again."""

    def results(files):
        places = {f"/project/{name}": tmp_path / str(number) for number, name in enumerate(files)}
        for place, content in zip(places.values(), files.values(), strict=True):
            place.write_bytes(content)
        return Results(
            "", written_files.keep({path: str(place) for path, place in places.items()}, "/project", tmp_path)
        )

    return lambda before, after, again=None: compare(results(before), results(after), again and results(again))


WAVE = np.sin(np.arange(6.0))


@pytest.mark.parametrize(
    ("before", "after", "difference"),
    [
        (b"day,cover\n1,0.52\n", b"day,cover\n1,0.91\n", "'1,0.52' became '1,0.91'"),
        (npy(np.array([1.0, 2.0])), npy(np.array([1.0, 2.1])), "[1] = 2.0 became 2.1"),
        (npy(WAVE * 1e-9), npy(WAVE * 2e-9), "[1] = "),
        (npy([[1.7e9, 1.0]]), npy([[1.7e9, 2.0]]), "[0, 1] = 1.0 became 2.0"),
        (npy([10**6]), npy([10**6 + 1]), "1000000 became 1000001"),
        (npy([1.0]), npy([np.nan]), "1.0 became nan"),
        (npy(WAVE), npy(WAVE.astype("float32")), "float64[6] became float32[6]"),
        (npz(u=WAVE, day=3), npz(u=WAVE, day=4), "day = 3 became 4"),
        (npy(np.array([(1, 2.0)], "i4,f4")), npy(np.array([(1, 3.0)], "i4,f4")), "2.0 became 3.0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_differs(likeness, before, after, difference):
    found = likeness({"out": before}, {"out": after}).difference
    assert found.startswith("out, where ") and difference in found


def test_rounding_and_noise_in_files(likeness):
    def run(error, seconds):
        return {"a.npz": npz(u=np.append(WAVE + error, np.nan), spent=seconds), "b.txt": b"%f" % (0.5 + error)}

    found = likeness(run(0, 3.1), run(2e-6, 0.4), run(0, 3.6))
    assert (found.difference, found.summary.partition(" but for rounding")[0]) == ("", "same output (in a.npz, b.txt)")
    assert likeness(run(0, 3.1), run(0.1, 0.4), run(0, 3.6)).difference


def test_files_that_come_go_or_are_named_after_the_date(likeness):
    assert likeness({"a.txt": b"1"}, {}).difference == "a.txt, where a file became none"
    assert likeness({}, {"a.txt": b"1"}).difference == "a.txt, where no file became one"
    assert likeness({"best-3.txt": b"1"}, {"best-7.txt": b"1"}, {"best-3.txt": b"1"}).difference
    assert not likeness({"0912/a.txt": b"1"}, {"0913/a.txt": b"1"}, {"0914/a.txt": b"1"}).difference
    assert likeness({"0912/a.txt": b"1"}, {"0913/a.txt": b"2"}, {"0914/a.txt": b"1"}).difference


def test_what_was_not_compared_is_named(likeness, monkeypatch):
    def run(n):
        others = {"m.pkl": pickle.dumps(n), "random.npy": npy(WAVE + n + 9), "large.txt": b"%d " % n * 900}
        return {"same.png": b"\x89PNG\0", f"{'abc'[n]}.log": b"", **others}

    monkeypatch.setattr(written_files, "_MOST_BYTES", 1000)
    same, _, skipped = likeness(run(0), run(1), run(2)).summary.partition("; not compared: ")
    assert same == "same output (in same.png)"
    assert set(skipped.split(", ")) == {"a.log", "b.log", "m.pkl", "random.npy", "large.txt"}


def test_printing_that_cannot_be_compared_is_not_called_the_same():
    def summary(*texts):
        return compare(*(Results(text, {}) for text in texts)).summary

    assert summary("", "", "") == "no output to compare"
    for runs in (("1\n2\n", "7\n", "1\n"), ("loss 0.5", "loss 0.9", "loss 0.7")):
        assert summary(*runs) == "no output to compare; not compared: what it prints, which varies from run to run"
    assert "not compared: what it prints after" in summary(*["x" * MOST_PRINTED] * 3)
