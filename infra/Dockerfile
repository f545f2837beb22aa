# One image for the worker and the console. Build it from the repository's root.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git \
    && rm -rf /var/lib/apt/lists/*

# Without build isolation, the constraints pin setuptools too.
RUN --mount=type=bind,target=/source,rw \
    cd /source \
    && pip install --no-cache-dir -c constraints.txt setuptools \
    && pip install --no-cache-dir -c constraints.txt --no-build-isolation ".[all]"

# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home outlast \
    && install -d -o outlast -g outlast -m 700 /workspaces

COPY --chmod=644 infra/agents.py infra/polling.py /opt/
USER 10001
WORKDIR /home/outlast
ENV OUTLAST_WORKSPACES=/workspaces PYTHONUNBUFFERED=1
CMD ["outlast", "worker", "/opt/agents.py"]
