# Build from the checkout's root: `make image`, or `make image BASE=cuda` (rocm, gaudi, or any image built on apt).
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}
USER root

# Only what the base lacks: a vendor's Python, MPI and torch are built for its fabric and stay as they are.
RUN set -eu; missing=; \
    python3 -c 'import ensurepip' 2> /dev/null || command -v torchrun > /dev/null || missing=python3-venv; \
    command -v mpirun > /dev/null || missing="$missing openmpi-bin"; \
    if [ -n "$missing" ]; then \
        apt-get update; \
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates $missing; \
        rm -rf /var/lib/apt/lists/*; \
    fi

# Where the base has a torch, ccbench goes beside it, so that the base's own torchrun finds both.
COPY scripts/make-venv /usr/src/ccbench/scripts/
RUN python3 -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))' || \
    PIP_NO_CACHE_DIR=1 /usr/src/ccbench/scripts/make-venv /opt/ccbench
ENV PATH=/opt/ccbench/bin:${PATH}

ARG EXTRAS=mpi
COPY pyproject.toml README.md /usr/src/ccbench/
COPY ccbench /usr/src/ccbench/ccbench
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir "/usr/src/ccbench[${EXTRAS}]"

# Any uid may write to both folders, for `--user "$(id -u)"`. The link makes `torchrun ... ccbench` find the package.
COPY docker/run-suite /usr/local/bin/
COPY configs /home/ccbench/configs
RUN useradd --non-unique --uid 1000 --home-dir /home/ccbench --no-create-home ccbench && \
    install -d -m 1777 /home/ccbench /results && \
    ln -s "$(python3 -c 'import ccbench; print(ccbench.__path__[0])')" /home/ccbench/ccbench
# USER is for a uid that has no name, which torch asks for.
ENV HOME=/home/ccbench USER=ccbench
WORKDIR /home/ccbench
# A number, since Kubernetes cannot tell that a name is not root.
USER 1000

# The base's ENTRYPOINT stays: NVIDIA's selects the CUDA libraries that match the driver.
CMD ["run-suite"]
