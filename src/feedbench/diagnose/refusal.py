"""How any part of the planning turns a fix down."""


class Refusal(Exception):
    """Its text is the reason. `applies` is false if the reason is only that the pipeline has no use for the fix."""

    def __init__(self, reason: str, applies: bool = True) -> None:
        super().__init__(reason)
        self.applies = applies


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise Refusal(reason)


def skip_if(condition: object, reason: str) -> None:
    if condition:
        raise Refusal(reason, applies=False)
