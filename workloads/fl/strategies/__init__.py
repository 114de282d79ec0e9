"""Turning a round's updates into the next model."""

from typing import Annotated

from fednode.core.schema import choice
from fednode.workloads.fl.strategies.asynchronous import FedAsync, FedBuff
from fednode.workloads.fl.strategies.averaging import FedAvg, FedBN, FedNova, FedProx
from fednode.workloads.fl.strategies.optimisers import FedAdagrad, FedAdam, FedAvgM, FedYogi
from fednode.workloads.fl.strategies.own import Own
from fednode.workloads.fl.strategies.scaffold import Scaffold

_Kinds = (
    FedAvg | FedProx | FedAvgM | FedAdam | FedYogi | FedAdagrad | Scaffold | FedNova | FedBN | FedAsync | FedBuff | Own
)
Strategy = Annotated[_Kinds, choice(_Kinds)]
