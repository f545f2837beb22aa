"""Making a time limit fall after a chosen point of a run, however slow the machine is."""


def longer_and_longer(seconds):
    """Limits to try in turn. Leave the loop once a run has got to the point in time."""
    yield from (seconds * 2**doublings for doublings in range(5))
    raise AssertionError(f"No run got to the point within {seconds * 16} s.")
