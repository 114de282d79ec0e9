"""What a figure measures, and how its values are written for people. Files and the API keep the plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

SHARE = "%"


@dataclass(frozen=True)
class Meaning:
    text: str
    unit: str = ""  # follows a value. With "%", the value is a share: 0.5 is shown as 50%

    def written(self, value: float) -> str:
        if self.unit != SHARE:
            return f"{plain_number(value)} {self.unit}".strip()
        return f"{100 * value:.2g}%" if 0 < abs(value) < 0.01 else f"{value:.1%}"

    def title(self, name: str) -> str:
        """For a plot."""
        words = name.replace("_", " ")
        return f"{words} ({self.unit})" if self.unit else words

    @property
    def scale(self) -> int:
        """From a value to its unit."""
        return 100 if self.unit == SHARE else 1


def plain_number(value: float) -> str:
    """Four digits, or all that stand before the point: 82,080 and not 8.208e+04."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def meaning_of(name: str, declared: Mapping[str, Meaning]) -> Meaning:
    """A site's `FIGURE/SITE` means what `FIGURE` does. An accuracy that nobody has declared is a share."""
    figure = name if name in declared else name.partition("/")[0]
    return declared.get(figure) or Meaning("", SHARE if figure.endswith("accuracy") else "")


def recorded_meanings(record: Mapping[str, Any]) -> dict[str, Meaning]:
    """From run.json. The first release recorded none."""
    return {name: Meaning(entry["text"], entry["unit"]) for name, entry in record.get("meanings", {}).items()}
