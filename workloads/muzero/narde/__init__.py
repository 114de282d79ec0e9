"""Narde, or long backgammon. Importing this registers the Gymnasium environment `fednode/Narde-v0`."""

import gymnasium

from fednode.workloads.muzero.narde.turns import legal_boards

__all__ = ["ENV_ID", "legal_boards"]

ENV_ID = "fednode/Narde-v0"

gymnasium.register(
    ENV_ID, f"{__name__}.environment:NardeEnv", vector_entry_point=f"{__name__}.environment:NardeVectorEnv"
)
