"""Recording a workspace, showing what a run changed in it, and putting it back.

No program is run on a workspace, and nothing in `.git` is ever written.
"""
