"""Changes the source of cells in the JSON of a notebook, and leaves every other character as it was saved."""

import json
import re
from collections.abc import Mapping

_SOURCE_KEY = re.compile(r'(?<!\\)"source"\s*:\s*')
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def with_sources(text: str, sources: Mapping[int, str]) -> str:
    """`sources` has the new source of cells, by their index among all cells."""
    decoder, keys = json.JSONDecoder(), _SOURCE_KEY.finditer(text)
    parts, done = [], 0
    for index, cell in enumerate(json.loads(text)["cells"]):
        # An output may have a key of the same name.
        values = ((key.end(), *decoder.raw_decode(text, key.end())) for key in keys)
        start, end = next((start, end) for start, value, end in values if value == cell["source"])
        if index in sources:
            parts += [text[done:start], _written_like(text[start:end], sources[index], text.isascii())]
            done = end
    return "".join(parts) + text[done:]


def _written_like(old: str, source: str, escapes: bool) -> str:
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=escapes)
    strings, gaps = _STRING.findall(old), _STRING.split(old)
    as_saved = {json.loads(each): each for each in strings}
    lines = re.findall(r"[^\n]*\n|[^\n]+", source)
    between = gaps[1] if len(strings) > 1 else "," + gaps[0][1:]
    return (
        gaps[0]
        + between.join(as_saved.get(each) or json.dumps(each, ensure_ascii=escapes) for each in lines)
        + gaps[-1]
    )
