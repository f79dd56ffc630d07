"""Turns a job of jobs.py into a training script that holds only the job's own code."""

import ast
from pathlib import Path

JOBS = Path(__file__).with_name("jobs.py").read_text()

_TRAINING = """

train_data = {job}()
model = {model}()
model.fit(train_data, epochs=10, verbose=2)
"""
_AUTOTUNING = """

plain_map = tf.data.Dataset.map
tf.data.Dataset.map = lambda data, function, *_, **__: plain_map(data, function, tf.data.AUTOTUNE)


def autotuned():
    data = {job}()
    return data.prefetch(tf.data.AUTOTUNE) if isinstance(data, tf.data.Dataset) else data
"""


def script(job: str, model: str) -> str:
    return _definitions(job, model) + _TRAINING.format(job=job, model=model)


def autotuned_script(job: str, model: str) -> str:
    """With only tf.data's own autotuning added: parallel calls for each map, and a prefetch."""
    return _definitions(job, model) + _AUTOTUNING.format(job=job) + _TRAINING.format(job="autotuned", model=model)


def _definitions(*names: str) -> str:
    needed, kept = {"tf", *names}, list[str]()
    for statement in reversed(ast.parse(JOBS).body):
        if needed & _defined_by(statement):
            needed |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
            gap = "\n\n" * isinstance(statement, ast.FunctionDef | ast.ClassDef)
            kept.insert(0, f"{gap}{ast.get_source_segment(JOBS, statement)}\n{gap}")
    return "".join(kept).replace("\n" * 5, "\n" * 3).rstrip() + "\n"


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names}
    if isinstance(statement, ast.Assign):
        return {node.id for node in ast.walk(statement.targets[0]) if isinstance(node, ast.Name)}
    return {getattr(statement, "name", "")}
