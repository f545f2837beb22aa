"""`python -m outlast`."""

from .cli import main

main()
