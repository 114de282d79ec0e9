# Built from the repository's root: docker build -f deploy/Dockerfile .
ARG BASE=docker.io/library/python:3.11.13-slim-bookworm

FROM ${BASE} AS build
# PyPI's own torch is the CUDA build, which is several GB larger.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY constraints.txt .
RUN python3 -m venv /opt/fednode \
    && /opt/fednode/bin/pip install --no-deps --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY . .
# torch's headers, test programs and their libraries are never loaded.
RUN /opt/fednode/bin/pip install --constraint constraints.txt . \
    && /opt/fednode/bin/pip uninstall --yes pip \
    && cd /opt/fednode/lib/python3*/site-packages \
    && rm -rf torch/include torch/test \
    && find torch/bin -type f ! -name torch_shm_manager -delete \
    && find numba numpy matplotlib sympy networkx -type d -name tests -prune -exec rm -r {} +

FROM ${BASE}
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --create-home fednode && install -d -o fednode /cache /runs /secrets
COPY --from=build /opt/fednode /opt/fednode
# Containers that share /cache store a data set once, and compile a kernel once.
ENV PATH=/opt/fednode/bin:$PATH FEDNODE_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba PYTHONUNBUFFERED=1
USER 10001
WORKDIR /runs
ENTRYPOINT ["fednode"]
CMD ["--help"]
