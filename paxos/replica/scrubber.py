"""Reading all that is stored, over and over, to find damage while the others can mend it."""

from collections.abc import Callable

SLICE_S = 0.2

Done = Callable[[bool], object]


def keep_scrubbing(
    scrub: Callable[[Done], object],
    later: Callable[[float, Callable[[], object]], object],
    rest_s: float,
) -> None:
    """`scrub` checks one slice, and says whether it ended a pass."""

    def go_on(pass_ended: bool) -> None:
        later(rest_s if pass_ended else SLICE_S, lambda: scrub(go_on))

    go_on(False)
