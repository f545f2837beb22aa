# Lets bubblewrap work in the workers, which gives the agent its shell. docs/how-to/deploy.md says what it costs.
services:
  worker:
    security_opt:
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
