import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from feedbench.model.errors import FeedbenchError
from feedbench.model.verdict import Verdict
from feedbench.report.markdown import markdown
from support import runs

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def inlines(text):
    return [child for token in GITHUB.parse(text) for child in token.children or ()]


def test_what_fails_comes_before_everything_else():
    text = markdown(runs.red_run())

    order = ["1 case regressed", "+31%", "Likely cause", "MemoryError", "keras 3.15.1", "IMPROVED", "<details>"]
    assert sorted(order, key=text.index) == order
    assert "did not fit" not in text


@pytest.mark.parametrize(
    ("run", "headline"),
    [
        (runs.green_run(), "No regressions"),
        (runs.first_run(), "21 cases measured, nothing compared"),
        (runs.make_run(*runs.green_run().cases, complete=False), "The run is incomplete"),
        (
            runs.make_run(runs.make_case(verdicts={"epoch_s": runs.timed("inconclusive", 1, 1.2)})),
            "No clear regression, 1 case inconclusive",
        ),
        (
            runs.make_run(runs.make_case(verdicts={"steps": Verdict("unchanged"), "epoch_s": Verdict("not-measured")})),
            "No regression in the counts; times were not compared",
        ),
    ],
)
def test_the_headline_claims_no_more_than_was_compared(run, headline):
    assert markdown(run).startswith(f"## feedbench: {headline}\n")


def test_thousands_of_regressions_fit_a_comment_with_the_worst_kept():
    cases = [
        runs.make_case(f"t.py::日本語[{n}]", verdicts={"epoch_s": runs.timed("regressed", 1, 1.2 + n / 1000)})
        for n in range(1500)
    ]

    text = markdown(runs.make_run(*cases))

    assert 60_000 < len(text.encode()) <= 65_536
    assert "[1499]" in text
    assert "more lines did not fit" in text


@pytest.mark.parametrize("limit", range(2_000, 5_000, 500))
def test_a_cut_leaves_no_tag_open(limit):
    text = markdown(runs.red_run(), limit)

    assert len(text.encode()) <= limit
    assert text.count("<details>") == text.count("</details>")


def test_a_limit_that_holds_nothing_is_refused():
    with pytest.raises(FeedbenchError, match="at least 2,000 bytes"):
        markdown(runs.red_run(), 100)


def test_sides_stand_in_one_table():
    assert "| `records/cache/fit` | 450 ms | 630 ms +40% REGRESSED |" in markdown(runs.sides_run())


PIECES = [*"`|\\*_~[]()<>!&#@$:-+. \na1", "``", "www.a.test", "http://a.test", "<b>", "&amp;", ":smile:"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join))
@example(runs.HOSTILE)
@example("- 1. x")
def test_users_text_makes_no_markup(text):
    def shape(text):
        source = markdown(runs.hostile_run(f"{text}x"))
        marks = [(child.type, child.content) for child in inlines(source) if child.type not in ("text", "code_inline")]
        # An emphasis leaves its own tokens, so these two lists hold all the structure there is.
        return [token.type for token in GITHUB.parse(source)], marks, source

    blocks, marks, source = shape(text)

    assert (blocks, marks) == shape("a")[:2]
    bare = " ".join(child.content for child in inlines(source) if child.type == "text")
    assert not any(live in bare for live in ("@", "#", "$", "://", "www.", ":smile:"))


def test_a_name_survives_a_table_cell():
    name = "t.py::test[a|b-`c`-__d__]"
    run = runs.make_run(runs.make_case(name, verdicts={"epoch_s": runs.timed("regressed", 1, 2)}))

    assert name in [child.content for child in inlines(markdown(run))]
