"""Figures as the terminal shows them. `outlast.presentation` has those that the console shows too."""

from datetime import datetime


def moment(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M}"
