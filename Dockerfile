# CUDA comes from pip, at the versions in the constraints file; the host supplies only the driver.
ARG BASE=python:3.11-slim-bookworm
# hadolint ignore=DL3006
FROM ${BASE}

# native or estimator
ARG ENGINE=native
# Separated by spaces; `web` is always added. An empty value gives a far smaller image, for the CPU alone.
ARG EXTRAS=cuda

ENV PATH=/opt/venv/bin:${PATH} \
    PYTHONUNBUFFERED=1

WORKDIR /opt/dogs_cats
COPY pyproject.toml constraints.txt constraints-estimator.txt ./
COPY scripts/requirements.py scripts/
RUN python3 -m venv /opt/venv \
    && python scripts/requirements.py "${ENGINE}" "web ${EXTRAS}" > requirements.txt \
    && pip install --no-cache-dir -r requirements.txt

COPY README.md ./
COPY configs configs
COPY dogs_cats dogs_cats
# Anyone may write to the volumes, so that `docker run --user` works with any id.
RUN pip install --no-cache-dir --no-deps . \
    && useradd --uid 1000 --home-dir /cache --no-create-home trainer \
    && install -d -m 1777 /data /runs /cache

ENV HOME=/cache \
    USER=trainer \
    DOGS_CATS_CACHE=/cache/dogs_cats \
    HF_HOME=/cache/huggingface \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME ["/data", "/runs", "/cache"]
# For `serve` and `label`, which need --host 0.0.0.0 to be reached from outside.
EXPOSE 8501 8502
USER 1000
# From here, a preset's runs/NAME is in the /runs volume.
WORKDIR /

# No shell stands in between, so `docker stop` reaches the run loop, which saves.
ENTRYPOINT ["dogs-cats"]
CMD ["--help"]
