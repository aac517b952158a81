"""Sites that people rewrite by hand in code that is under jit already, or that is to be."""

import re
import textwrap

import jax.numpy as jnp
import pytest
from programs import HEAD, Program, folder
from running import assert_same_behaviour, load, rewritten
from snapshots import FIXTURES, snapshot_of

__all__ = ["folder"]

X = jnp.linspace(-1.0, 2.0, 12).reshape(4, 3)


def source(text):
    return HEAD + textwrap.dedent(text)


def fixed(text, *args, **options):
    """The new text of a module, whose `f` has to do what it did."""
    new = rewritten(source(text), **options)
    assert_same_behaviour(load(source(text), "before").f, load(new, "after").f, args or (X,), gradients=True, jit=False)
    return new


def looping(line, head="", decorator="@jax.jit"):
    return f"""
        {head}

        {decorator}
        def f(x):
            state = x[0]
            for t in range(len(x)):
                {line}
            return state
        """


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("from elsewhere import norm", "state = state + norm(state * x[t])"),
        ("import elsewhere.trees as trees", "state = trees.add(state, x[t])"),
        ("from elsewhere import make; norm = make()", "state = norm(state) * x[t]"),
    ],
)
def test_a_library_that_no_table_lists_is_no_obstacle_under_jit_only(head, line):
    assert "scan" in rewritten(source(looping(line, head)))
    assert "scan" not in rewritten(source(looping(line, head, decorator="")))


@pytest.mark.parametrize("line", ["state = state + streams.next_key()", "state = state + np.random.rand()"])
def test_a_sign_of_an_effect_still_is(line):
    assert "scan" not in rewritten(source(looping(line, "from elsewhere import streams")))


@pytest.mark.parametrize(
    "line",
    [
        "row = jnp.sin(x[t]); state = jnp.tanh(state * row); del row",
        "state = jnp.tanh(state + x[t] * len(set(x.shape)))",
        "assert x.ndim == 2; state = jnp.tanh(state + x[t])",
    ],
)
def test_del_a_set_and_an_assertion_on_python_values_are_no_obstacles(line):
    assert "scan" in fixed(looping(line))


@pytest.mark.parametrize(
    ("start", "walked", "shown"),
    [("bar = tqdm.trange(len(x))", "bar", "bar.set_postfix(step=t)"), ("pass", "tqdm.tqdm(range(len(x)))", "pass")],
)
def test_a_progress_bar_goes_only_under_jit(start, walked, shown):
    text = f"""
        import tqdm

        @jax.jit
        def f(x):
            state = x[0]
            {start}
            for t in {walked}:
                state = jnp.tanh(state + x[t])
                {shown}
            return state
        """
    new = rewritten(source(text))
    assert "scan" in new and "tqdm." not in new
    assert "tqdm." in rewritten(source(text.replace("@jax.jit", "")))


@pytest.mark.parametrize(("lines", "is_mapped"), [(8, True), (1, False)])
def test_a_few_steps_are_mapped_if_each_is_much_work(lines, is_mapped):
    work = "; ".join(["x = jnp.sin(x) * 0.5 + jnp.cos(x)"] * lines)
    text = f"""
        def move(x):
            {work}
            return x

        @jax.jit
        def f(x):
            return jnp.array([move(x[k]) for k in range(4)])
        """
    assert ("vmap" in fixed(text)) == is_mapped


def test_a_loop_that_repeats_one_call_is_left_alone():
    text = "def g(x):\n    return jnp.sin(x)\n\ndef f(x, n):\n    for _ in range(n):\n        y = g(x)\n    return y\n"
    assert rewritten(source(text)) == source(text)


@pytest.mark.parametrize(
    "body",
    [
        "out = out.at[(t + t) % 3].multiply(2.0)",
        "out = out.at[t].add(x[t]); out = out.at[t + 1].add(x[t] ** 2)",
        "out = out.at[t].multiply(x[0]); copy = copy.at[t].set(out[t])",
        "out = out.at[t].set(jnp.concatenate([x[:t], x[t + 1 :]]).sum(0))",
        "out = out.at[t].set(jnp.delete(x, t, axis=0).max(0))",
    ],
)
@pytest.mark.parametrize("rows", [1, 4])
def test_steps_that_only_scale_add_or_leave_a_row_out_need_no_scan(body, rows):
    text = f"""
        def f(x):
            out, copy = jnp.ones(x.shape), jnp.ones(x.shape)
            for t in range(len(x) - 1):
                {body}
            return out, copy
        """
    assert not re.search("scan|fori_loop|for t in", fixed(text, X[:rows]))


def test_a_list_that_grows_in_a_short_inner_loop_becomes_an_array():
    text = """
        def f(x):
            rows = []
            for t in range(len(x)):
                for sign in (1, -1):
                    rows.append(sign * x[t])
            return jnp.array(rows)
        """
    assert "vmap" in fixed(text)


def test_records_that_a_step_unpacks_may_differ_in_shape():
    text = """
        def parts(row):
            return row.sum(), row * 2

        def f(x):
            records = [parts(row) for row in list(x)]
            total = jnp.zeros(3)
            for t in range(len(x)):
                gain, row = records[t]
                total = jnp.tanh(total) + gain * row
            return total
        """
    assert "scan" in fixed(text)


def test_comments_inside_a_statement_stay_on_their_lines():
    text = """
        def f(x):
            state = x[0]
            for row in x:
                state = jnp.clip(
                    state + jnp.tanh(row),
                    -1.0,  # the floor
                    # 2.0,
                    1.0,
                )  # saturates
            return state
        """
    assert "-1.0,  # the floor\n            # 2.0,\n            1.0,\n        )  # saturates\n" in fixed(text)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("call", "is_guarded"), [("", False), ("f(x, 5)", False), ("f(x, 0)", True), ("f(x, len(x) - 1)", True)]
)
def test_a_size_is_taken_to_be_positive_only_if_the_project_never_passes_zero(call, is_guarded):
    lib = """
        def f(x, terms):
            wave = 0
            for k in range(1, terms + 1):
                wave += jnp.sin(k * jnp.tanh(x))
            return wave
        """
    program = Program(lib=lib, main=f"from lib import f\nx = jnp.ones(3)\n{call}")
    program.rewrite()
    assert "for k in" not in program.texts["lib.py"]
    assert ("if terms > 0" in program.texts["lib.py"]) == is_guarded


ENTRIES = """
@jax.tree_util.register_pytree_node_class
class Profile:
    def radius(self):
        if self.cutoff > 0.0:
            return self.cutoff * 2
        return jnp.sqrt(self.beta)


def forward(x, is_last=False):
    if not is_last:
        x = jnp.tanh(x)
    return x


def noisy(x):
    for t in range(len(x)):
        x = x.at[t].add(np.random.rand())
    return x
"""


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("entry", "is_fixable"), [("Profile.radius", True), ("forward", True), ("noisy", False)])
def test_in_an_entry_a_branch_on_an_attribute_or_a_flag_is_a_site_and_so_is_a_refused_loop(entry, is_fixable):
    program = Program(lib=ENTRIES)
    assert not program.findings(quiet=True)
    [finding] = program.findings(quiet=True, entries=(f"lib.py:{entry}",))
    assert (finding.function, finding.fixable) == (entry, is_fixable)


def test_no_snapshot_has_a_name_that_says_nothing():
    empty = re.compile(
        r"\b(for_\w+|new_result|unless_inside|taken|items|[a-z]+(?<![sh])s_[ij]|mask_\d)\b(?!\()|def for_"
    )
    for before in FIXTURES:
        own = set(re.findall(r"\w+", before.read_text()))
        for snapshot in filter(
            lambda path: path.exists(), (snapshot_of(before, kind) for kind in ("after", "recorded"))
        ):
            assert not {found[0] for found in empty.finditer(snapshot.read_text())} - own, snapshot


def test_costly_rows_are_mapped_and_the_last_for_each_position_wins():
    text = """
        def f(x):
            out = jnp.ones((3, 3))
            for t in range(len(x)):
                out = out.at[t % 2].set(jnp.linalg.solve(jnp.eye(3) * 4 + jnp.diag(x[t]), x[t]))
            return out
        """
    assert "vmap" in fixed(text)


def test_a_script_is_not_left_with_a_whole_array_in_a_variable_of_the_step():
    text = """
        xs, out = jnp.arange(20.0), jnp.zeros(20)
        for j in range(20):
            t = xs[j] * 2
            out = out.at[j].set(t * t + 1)
        """
    new = rewritten(source(text))
    assert "for j" not in new and jnp.ndim(getattr(load(new), "t", 0)) == 0


@pytest.mark.parametrize(
    ("summed", "is_a_site"), [("x", True), ("jnp.sin(x)", True), ("flags", False), ("flags_of(x)[1:]", False)]
)
def test_a_sum_of_what_may_be_a_python_list_is_passed_over_unless_asked_for(summed, is_a_site):
    text = source(f"""
        from elsewhere import flags_of

        @jax.jit
        def f(x):
            flags = flags_of(x)
            return sum({summed}), flags
        """)
    assert ("jnp.sum" in rewritten(text, quiet=True)) == is_a_site
    assert "jnp.sum" in rewritten(text)
