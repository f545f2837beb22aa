"""One module for each group of commands: their options and help.

A command returns its work as a coroutine from `actions`, and `app` runs that.
"""
