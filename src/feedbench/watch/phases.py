"""Groups the activities of a process into phases. Only the whole record shows which loop trains and which validates."""

from dataclasses import dataclass, field

from feedbench.watch.records import Activity, Process

FEWEST_STEPS = 10
"""A loop in which no gradient was seen counts from this many batches on: if nothing else trains, or JAX does."""


@dataclass
class Members:
    """The numbers of a phase's activities."""

    loops: list[list[int]]
    """Those that draw or take its steps. Each inner list is one place in the code, which has all of the steps."""
    parts: dict[str, list[int]] = field(default_factory=lambda: {"validation": [], "callbacks": [], "checkpoints": []})

    @property
    def stepping(self) -> list[int]:
        return [number for loop in self.loops for number in loop]


def phases_of(process: Process) -> list[Members]:
    """In the order of their start."""
    activities, steps = process.activities, [totals[0] for totals in process.last.totals]
    top = [number for number, each in enumerate(activities) if each.owner is None]
    training = [number for number in top if activities[number].trains or activities[number].kind == "fit"]
    if not (training or any(activities[number].kind in ("evaluate", "predict") for number in top)):
        loops = [number for number in top if activities[number].kind == "loop"]
        # A loop that is still waiting for its first batch is the job too.
        longest = max(loops, key=lambda number: process.last.totals[number][1], default=None)
        training = [each for each in loops if each == longest and (steps[each] >= FEWEST_STEPS or not process.ended)]

    def alternates(number: int, phase: Members) -> bool:
        """As do two iterators that each step draws from, or the two steps of a GAN."""
        activity, is_as_long = activities[number], 2 * steps[number] >= min(steps[each] for each in phase.stepping)
        return is_as_long and activity.kind in ("loop", "steps") and 1 < steps[number] <= 2 * activity.turns

    def feeds(number: int, phase: Members) -> bool:
        """As where each epoch first reads its batches into a list."""
        is_without_draws = all(activities[each].kind == "steps" for each in phase.stepping)
        is_as_long = steps[number] == sum(steps[each] for each in phase.loops[0])
        return is_without_draws and is_as_long and activities[number].kind == "loop" and number not in training

    # JAX shows a gradient only when it traces, so a later loop that calls the same compiled step shows none.
    hides_steps = any(each.hides_steps for each in activities)
    phases: list[Members] = []
    others = sorted((number for number in top if number not in training), key=lambda number: -steps[number])
    for number in (*training, *others):
        activity = activities[number]
        around = next((phase for phase in phases if _spans(phase, activities, activity)), None)
        same = [loop for phase in phases for loop in phase.loops if activities[loop[0]].place == activity.place]
        if number in training and same:
            same[0].append(number)
        elif around and (alternates(number, around) or feeds(number, around)):
            around.loops.append([number])
        elif around and number not in training:
            around.parts["checkpoints" if activity.kind == "checkpoint" else "validation"].append(number)
        elif (
            number in training
            or activity.kind in ("evaluate", "predict")
            or (hides_steps and activity.kind == "loop" and steps[number] >= FEWEST_STEPS)
        ):
            phases.append(Members([[number]]))
    names = {"validation": "validation", "callback": "callbacks", "checkpoint": "checkpoints"}
    for number, activity in enumerate(activities):
        owner = activity.owner
        while owner is not None and activities[owner].owner is not None:
            owner = activities[owner].owner
        for phase in phases if owner is not None else ():
            if owner in phase.stepping and activity.kind == "steps":
                phase.loops.append([number])
            elif owner in phase.stepping:
                phase.parts[names[activity.kind]].append(number)
            for members in (each for each in phase.parts.values() if owner in each):
                members.append(number)
    return sorted(phases, key=lambda phase: activities[phase.loops[0][0]].first_s)


def _spans(phase: Members, activities: tuple[Activity, ...], other: Activity) -> bool:
    """Whether the other activity ran between the steps of a phase that trains."""
    own = [activities[number] for number in phase.stepping]
    first_s, last_s = min(each.first_s for each in own), max(each.last_s for each in own)
    is_within = first_s < other.first_s < last_s or (other.turns > 1 and other.first_s < first_s < other.last_s)
    return is_within and own[0].kind not in ("evaluate", "predict")
