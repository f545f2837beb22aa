"""The kinds of fault.

Each is a function that starts the runs it needs, aims at them, and returns whether it had its effect. The
first line of its docstring names that effect. Whether the runs came through is for `Evidence` to say.
"""

from chaos.faults import models, outages, runs, workers

# They overlap each other and everything else, on workers that other runs use too.
ANY_TIME = (
    workers.kill,
    workers.freeze,
    workers.brief_freeze,
    models.cut_stream,
    models.keep_alives,
    models.revoked_key,
    models.provider_outage,
    models.long_retry_after,
    models.broken_model,
    runs.repeated_payment,
    runs.wait_and_wake,
    runs.terminate,
    runs.rollover_above_sub_agent,
)
# They take turns.
OUTAGES = (outages.database, outages.start_without_store, outages.temporal)
# An outage would excuse what these forbid, such as a recovery request. They come together between outages.
BETWEEN_OUTAGES = (
    workers.deadly_tool,
    workers.deploy,
    workers.missing_agent,
    workers.blocking_tool,
    models.rate_limit,
    runs.burst_of_decisions,
)
KINDS = {fault.__name__: fault for fault in (*ANY_TIME, *OUTAGES, *BETWEEN_OUTAGES)}
