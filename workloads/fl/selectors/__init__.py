"""Choosing a round's clients."""

from typing import Annotated

from fednode.core.schema import choice
from fednode.workloads.fl.selectors.blind import BySize, Poisson, Random, RoundRobin
from fednode.workloads.fl.selectors.by_loss import PowerOfChoice, Ucb
from fednode.workloads.fl.selectors.diverse import Diverse
from fednode.workloads.fl.selectors.fedcs import FedCS
from fednode.workloads.fl.selectors.oort import Oort
from fednode.workloads.fl.selectors.own import Own

_Kinds = Random | Poisson | RoundRobin | BySize | PowerOfChoice | FedCS | Oort | Ucb | Diverse | Own
Selection = Annotated[_Kinds, choice(_Kinds)]
