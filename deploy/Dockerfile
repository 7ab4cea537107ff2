# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t antiphon:0.2.0-cpu .
#   docker build -f deploy/Dockerfile --target cuda -t antiphon:0.2.0-cuda .
#   docker build -f deploy/Dockerfile --target gateway -t antiphon:0.2.0-gateway .
# Every package is installed at its version in constraints.txt.
ARG PYTHON=python:3.12-slim-bookworm
ARG TRACING="opentelemetry-sdk opentelemetry-exporter-otlp"

FROM ${PYTHON} AS compiler
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

FROM compiler AS wheel
RUN --mount=source=constraints.txt,target=/lock pip install --constraint /lock setuptools
COPY . /source
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /source

# The gateway, the client and its commands. It has no torch, so it cannot run a model.
FROM ${PYTHON} AS gateway
ARG TRACING
RUN --mount=source=constraints.txt,target=/lock \
    --mount=source=deploy/gateway-requirements.txt,target=/requirements.txt \
    pip install --no-cache-dir --constraint /lock --requirement /requirements.txt ${TRACING}
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir --no-deps /wheel/*.whl
ENV ANTIPHON_HOST=0.0.0.0 HOME=/tmp USER=antiphon
USER 10001:10001
ENTRYPOINT ["antiphon"]
CMD ["gateway"]

# Triton compiles its launchers at run time, so this image keeps the compiler and Python's headers.
FROM compiler AS cuda
ARG TRACING
# This is torch's CUDA 13 build, which needs driver 580 or later on the host.
RUN --mount=source=constraints.txt,target=/lock pip install --no-cache-dir --constraint /lock torch
# GKE mounts the driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=${PATH}:/usr/local/nvidia/bin
RUN --mount=source=constraints.txt,target=/lock --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /lock /wheel/*.whl ${TRACING}
RUN install -d -o 10001 -g 10001 /mnt/models
ENV ANTIPHON_HOST=0.0.0.0 HF_HOME=/mnt/models HOME=/tmp USER=antiphon
USER 10001:10001
ENTRYPOINT ["antiphon"]
CMD ["serve"]

FROM ${PYTHON} AS cpu
ARG TRACING
RUN --mount=source=constraints.txt,target=/lock \
    pip install --no-cache-dir --constraint /lock --no-deps torch --index-url https://download.pytorch.org/whl/cpu
RUN --mount=source=constraints.txt,target=/lock --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /lock /wheel/*.whl ${TRACING}
RUN install -d -o 10001 -g 10001 /mnt/models
ENV ANTIPHON_HOST=0.0.0.0 HF_HOME=/mnt/models HOME=/tmp USER=antiphon
USER 10001:10001
ENTRYPOINT ["antiphon"]
CMD ["serve"]
