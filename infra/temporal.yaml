# Temporal's dynamic settings: those of the embedded server, which docs/reference/settings.md explains.
frontend.enableServerVersionCheck: [{value: false}]
system.enableActivityEagerExecution: [{value: true}]
history.transferProcessorMaxPollRPS: [{value: 2000}]
matching.numTaskqueueReadPartitions: [{value: 1}]
matching.numTaskqueueWritePartitions: [{value: 1}]
history.workflowIdReuseMinimalInterval: [{value: "0s"}]
history.timerProcessorMaxTimeShift: [{value: "20ms"}]
history.transferProcessorEnsureCloseBeforeDelete: [{value: false}]
