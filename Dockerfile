# The image of `routelab submit --to kuberay`. PyPI's torch brings CUDA's libraries, so it serves GPUs too.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget, and Triton builds its launchers with a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres]"

RUN useradd --create-home --uid 1000 routelab
USER 1000
WORKDIR /home/routelab
