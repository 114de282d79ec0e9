# docker compose -f compose.yaml -f compose.cuda.yaml up
# One container runs a node for each GPU. The coordinator keeps the CPU image.
x-cuda: &cuda
  build:
    args: {TORCH_INDEX: "https://pypi.org/simple"}
  deploy:
    replicas: 1
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  coordinator:
    command: >-
      coordinator "/configs/${FEDNODE_CONFIG:-quickstart.yaml}" hardware.device=cuda ${FEDNODE_ARGS:-}
      --out "/runs/${FEDNODE_RUN:-cuda-${FEDNODE_CONFIG:-quickstart.yaml}}"
      --listen 0.0.0.0:50051 --http 0.0.0.0:8000 --token-file /secrets/token --stay

  node:
    <<: *cuda
    command: >-
      node --connect coordinator:50051 --token-file /secrets/token --device cuda --count ${FEDNODE_FORKS:-auto}
      ${FEDNODE_NODE_ARGS:-}

  stress:
    <<: *cuda
    command: >-
      stress "/configs/${FEDNODE_CONFIG:-quickstart.yaml}" hardware.device=cuda ${FEDNODE_ARGS:-}
      --http 0.0.0.0:8000 --token-file /secrets/token --stay
