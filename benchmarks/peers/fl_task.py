"""The federated workloads as the peers see them, with no fednode code. Settings come from the environment."""

import json
import os
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

SETTINGS = json.loads(os.environ["BENCHMARK_SETTINGS"])
CLIENTS: int = SETTINGS["clients"]
PER_ROUND: int = SETTINGS["per_round"]
BATCH: int = SETTINGS["batch_size"]
ROUNDS: int = SETTINGS["rounds"]
SEED: int = SETTINGS["seed"]
DEVICE: str = SETTINGS["device"]
LAYOUT = torch.channels_last if SETTINGS["channels_last"] else torch.contiguous_format
RATE = 0.05

torch.set_num_threads(1)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.body = nn.Sequential(*_normed(inputs, width, 3, stride), nn.ReLU(), *_normed(width, width, 3, 1))
        self.shortcut = nn.Sequential(*(_normed(inputs, width, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


def new_model() -> nn.Sequential:
    torch.manual_seed(SEED)
    if SETTINGS["model"] == "resnet18":
        widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
        layers = [*_normed(1, 64, 3, 1), nn.ReLU(), *map(Block, widths, widths[1:])]
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)]
    else:
        layers = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Flatten(), nn.Linear(784, 24), nn.ReLU(), nn.Linear(24, 10)]
    return nn.Sequential(*layers).to(DEVICE, memory_format=LAYOUT)


@cache
def split(name: str) -> tuple[Tensor, Tensor]:
    """Standardised and shuffled beforehand, and held in memory."""
    x, y = (torch.from_numpy(np.load(Path(SETTINGS["data"], f"{kind}_{name}.npy"), mmap_mode="c")) for kind in "xy")
    return x.to(DEVICE, memory_format=LAYOUT), y.to(DEVICE)


def client_data(client: int) -> tuple[Tensor, Tensor]:
    x, y = split("train")
    size = len(y) // CLIENTS
    order = client * size + torch.randperm(size, device=DEVICE)
    return x[order].to(memory_format=LAYOUT), y[order]


def selected(number: int) -> list[int]:
    return np.random.default_rng([SEED, number]).choice(CLIENTS, PER_ROUND, replace=False).tolist()


def train_client(model: nn.Module, client: int) -> int:
    x, y = client_data(client)
    optimiser = torch.optim.SGD(model.parameters(), lr=RATE)
    for inputs, labels in zip(x.split(BATCH), y.split(BATCH), strict=True):
        optimiser.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    return len(y)


def round_ended() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    _report(round_end=time.time())


def report_accuracy(model: nn.Module) -> None:
    x, y = split("test")
    with torch.no_grad():
        guesses = torch.cat([model.eval()(part).argmax(1) for part in x.split(100)])
    _report(accuracy=(guesses == y).float().mean().item())


def _report(**figures: float) -> None:
    with Path(SETTINGS["report"]).open("a") as file:
        print(json.dumps(figures), file=file)
