"""What every other part builds on: records, errors, text, files and secrets."""
