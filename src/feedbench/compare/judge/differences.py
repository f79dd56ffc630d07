"""What changed in the software between two runs."""

from feedbench.model.runs import Software

_LISTED_PACKAGES = 8
_ALIASES = {"tensorflow-cpu": "tensorflow", "tf-keras": "tf_keras"}


def key_differences(old: Software, new: Software) -> list[str]:
    """TensorFlow, Keras, NumPy, Python, DALI, the driver and the commit."""
    found = [
        f"{name} {old.environment.get(name, 'absent')} -> {new.environment.get(name, 'absent')}"
        for name in {**new.environment, **old.environment}
        if old.environment.get(name) != new.environment.get(name)
    ]
    if old.commit and new.commit and (_commit(old) != _commit(new)):
        found.append(f"commit {_commit(old)} -> {_commit(new)}")
    return found


def differences(old: Software, new: Software) -> list[str]:
    """Those, and then other packages that both have. The stored runs hold the full lists."""
    named = {*old.environment, *new.environment}
    others = [
        f"{name} {version} -> {new.packages[name]}"
        for name, version in old.packages.items()
        if new.packages.get(name, version) != version and _ALIASES.get(name, name) not in named
    ]
    if len(others) > _LISTED_PACKAGES:
        others[_LISTED_PACKAGES:] = [f"{len(others) - _LISTED_PACKAGES} more packages"]
    return key_differences(old, new) + others


def _commit(software: Software) -> str:
    return f"{(software.commit or '')[:9]}{'+edits' if software.dirty else ''}"
