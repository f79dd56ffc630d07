"""Any mix of tests, stores and options, through real pytest runs on seeded numbers."""

import itertools
import re
import shutil

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from support.project import Project, closing_line

MEASURE = 'feed("seeded.py:input", name=NAME, params=PARAMS)'
BODIES = {
    "passes": ("", MEASURE),
    "regresses": ("", MEASURE.replace("PARAMS", '{"bytes": 2}')),
    "crashes": ("", MEASURE.replace("PARAMS", '{"crash": True}')),
    "fails its assertion": ("", f"{MEASURE}; assert False"),
    "skips": ("", "pytest.skip('later')"),
    "is marked to skip": ("@pytest.mark.skip", MEASURE),
    "skips after it regressed": ("", MEASURE.replace("PARAMS", '{"bytes": 2}') + "; pytest.skip('later')"),
    "skips its module": ("pytest.importorskip('absent_module')", MEASURE),
    "crashes as expected": ("@pytest.mark.xfail", MEASURE.replace("PARAMS", '{"crash": True}')),
    "fails as expected": ("@pytest.mark.xfail", f"{MEASURE}; assert False"),
    "is deselected": ("", MEASURE),
    "is gone": None,
}
MEASURED = {"passes", "regresses", "fails its assertion", "skips after it regressed", "fails as expected"}
NAMES = ("alpha", "beta", "gamma")
STORES = {"none": (), "whole": NAMES, "partial": NAMES[:1], "other hardware": NAMES}
OPTIONS = (
    "--benchmark-save=next",
    "--benchmark-autosave",
    "--benchmark-compare-fail=median:20%",
    "--benchmark-skip",
    "--benchmark-disable",
    "--feedbench-require=baseline",
    "--feedbench-require=verdict",
    "--exitfirst",
)
# Most fates and options make a run red, and only a green one puts the property to the test.
MILD = ("passes", "skips", "skips its module", "crashes as expected", "fails as expected", "is deselected")
FATES = st.sampled_from(MILD) | st.sampled_from(MILD) | st.sampled_from(list(BODIES))


def project_with(root, fates):
    project = Project(root).use_seeded_workers()
    project.write("tests/test_unit.py", "def test_unit(): pass")
    for name, fate in fates.items():
        if BODIES[fate]:
            before, body = BODIES[fate]
            case_id = "'case of beta'" if name == "beta" else None
            text = f"import pytest\nNAME, PARAMS = {case_id}, None\n{before}\ndef test_{name}(feed): {body}"
            project.write(f"tests/test_{name}.py", text)
    return project


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folders = {}
    for store, names in STORES.items():
        project = project_with(tmp_path_factory.mktemp("store") / "project", dict.fromkeys(names, "passes"))
        cpu = {"SEEDED_CPU": "Another CPU"} if store == "other hardware" else {}
        assert project.pytest("--benchmark-compare", env=cpu).returncode == 0
        (project.root / "reports").mkdir(exist_ok=True)
        folders[store] = project.root / "reports"
    return folders


def test_a_green_comparison_compared_or_founded_and_names_what_it_left_out(stores, tmp_path):
    numbers, seen = itertools.count(), set()

    @settings(
        derandomize=True,
        max_examples=70,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.tuples(FATES, FATES, FATES),
        st.sampled_from(list(STORES)),
        st.just([]) | st.lists(st.sampled_from(OPTIONS), max_size=2, unique=True),
        st.sampled_from(["-k", "--deselect"]),
    )
    @example(("crashes as expected", "passes", "passes"), "none", [], "-k")
    @example(("skips its module",) * 3, "whole", [], "-k")
    @example(("passes", "skips", "is deselected"), "whole", [], "--deselect")
    def check(drawn, store, options, deselect):
        fates = dict(zip(NAMES, drawn, strict=True))
        project = project_with(tmp_path / str(next(numbers)), fates)
        shutil.copytree(stores[store], project.root / "reports")
        dropped = [name for name in NAMES if fates[name] == "is deselected"]
        selection = [f"--deselect=tests/test_{name}.py" for name in dropped]
        if dropped and deselect == "-k":
            selection = ["-k", " and ".join(f"not {name}" for name in dropped)]

        done = project.pytest("--benchmark-compare", "--feedbench-json=result.json", *options, *selection)

        assert "Traceback" not in done.output
        assert done.returncode in (0, 1, 4), done.output
        if store == "none" and set(drawn) == {"is gone"}:
            return  # A project that has never used feed.
        if done.returncode:
            seen.add("red")
            return
        measured, held = {name for name in NAMES if fates[name] in MEASURED}, set(STORES[store])
        assert not any(fates[name] in ("regresses", "skips after it regressed") for name in held)
        if store == "none":
            seen.add("founded")
            assert len(project.baseline_ids()) == len(measured) > 0, done.output
            left_out = {name for name in NAMES if fates[name] not in {*MEASURED, "is deselected", "is gone"}}
        else:
            seen.add("compared")
            assert measured & held and project.document("result.json")["compared"], done.output
            ran = {name for name in NAMES if fates[name] not in ("is deselected", "is gone")}
            left_out = (held | ran) - (measured & held)
        omissions = re.sub(r"A slowdown of up to .*?\.( |$)", "", closing_line(done))
        assert {name for name in NAMES if name in omissions} == left_out, done.output
        if any("require" in option for option in options):
            assert all(fates[name] in {*MEASURED, "is deselected", "is gone"} for name in held)

    check()
    assert seen == {"red", "founded", "compared"}
