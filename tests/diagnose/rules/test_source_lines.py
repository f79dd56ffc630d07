"""Each stage that runs is traced to the line that built it."""

import pytest

from support.diagnosed import DATA, examine, pipeline_in

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]

LINES = (DATA / "sourced.py").read_text().splitlines()


@pytest.mark.parametrize(
    ("name", "stages", "added"), [("chain", 5, []), ("branches", 12, []), ("cached", 3, ["Prefetch"])]
)
def test_a_stage_has_the_line_that_built_it_unless_tensorflow_added_it(pool, side, name, stages, added):
    found = examine(pool, side, pipeline_in("sourced.py", name, model=None))
    assert len(found.found.stages) >= stages
    assert [stage.name for stage in found.found.stages if not stage.source] == added
    for stage in filter(lambda stage: stage.source, found.found.stages):
        file, _, line = stage.source.rpartition(":")
        assert file.endswith("sourced.py")
        assert stage.name in LINES[int(line) - 1].partition("#")[2].split(), stage
    assert len(found.case.structure_sources) == len(found.case.structure) and all(found.case.structure_sources)
