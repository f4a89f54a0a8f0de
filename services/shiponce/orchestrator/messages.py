"""The messages that every back end gives in the same words."""

STOPPED = "This deployment was stopped before it went live. Try again if you still want it."
BAD_CURSOR = "must be empty, or one that an earlier response had."  # This follows the name of the field.


def build_timeout(seconds: float) -> str:
    return (
        f"The build passed its deadline of {seconds:g} seconds and was ended. Check that it exits by itself, and does "
        "not watch files or wait for input."
    )
