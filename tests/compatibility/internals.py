"""The only use of private names in this folder. When they move, change this file and no other."""

from temporalio import activity

from outlast.core.log import folding


def prompts(run_id, entries):
    """The messages that the model sees at each `model_call`, by the entry's `seq`."""
    state, found = folding.begin(run_id, entries[0]), {}
    for entry in entries[1:]:
        if entry.kind == "model_call":
            found[entry.seq] = state.transcript.view()
        folding.apply(state, entry)
    return found


def activities(plugin):
    """The plugin's activities by name."""
    return {activity._Definition.must_from_callable(each).name: each for each in plugin.activities}
