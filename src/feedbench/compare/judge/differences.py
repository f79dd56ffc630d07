"""What changed in the software between two runs."""

from feedbench.model.runs import Software

_LISTED_PACKAGES = 8
_ALIASES = {"tensorflow-cpu": "tensorflow", "tf-keras": "tf_keras"}


def key_differences(old: Software, new: Software) -> list[str]:
    """Lists changes in TensorFlow, Keras, NumPy, Python, DALI, the driver and the commit."""
    lines = [
        f"{name} {old.environment.get(name, 'absent')} -> {new.environment.get(name, 'absent')}"
        for name in {**new.environment, **old.environment}
        if old.environment.get(name) != new.environment.get(name)
    ]
    if old.commit and new.commit and (_commit(old) != _commit(new)):
        lines.append(f"commit {_commit(old)} -> {_commit(new)}")
    return lines


def differences(old: Software, new: Software) -> list[str]:
    """Lists the key differences, then other packages that both runs have. Saved runs hold the full lists."""
    named = {*old.environment, *new.environment}
    others = [
        f"{name} {version} -> {new.packages[name]}"
        for name, version in old.packages.items()
        if new.packages.get(name, version) != version and _ALIASES.get(name, name) not in named
    ]
    if len(others) > _LISTED_PACKAGES:
        others[_LISTED_PACKAGES:] = [f"{len(others) - _LISTED_PACKAGES} more packages"]
    return key_differences(old, new) + others


def main_differences(old: Software, new: Software) -> list[str]:
    return key_differences(old, new) or differences(old, new)


def _commit(software: Software) -> str:
    return f"{(software.commit or '')[:9]}{'+edits' if software.dirty else ''}"
