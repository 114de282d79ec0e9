"""Whether two configs describe the same experiment."""

from collections.abc import Iterator
from typing import Any, cast

from fednode.core.config import Config
from fednode.core.errors import InputError
from fednode.core.schema import Scope, Section


def continued(stored: Config, wanted: Config) -> Config:
    """`wanted` as a continuation of the run that has `stored`, whose `auto` choices stand.

    Fleet keys may differ and the run may grow longer. Any other difference is refused.
    """
    if stored.workload != wanted.workload:
        raise InputError(f"its workload is {stored.workload}, not {wanted.workload}")
    for path, scope, old, new in _differences(stored, wanted, ""):
        if scope is Scope.FLEET or (scope is Scope.LENGTH and new > old):
            continue
        if new != "auto":
            raise InputError(f"its {path} is {_shown(old)}, not {_shown(new)}")
        wanted = wanted.edited(path, old)
    return wanted


def lengthened(stored: Config, wanted: Config) -> bool:
    return any(scope is Scope.LENGTH for _, scope, _, _ in _differences(stored, wanted, ""))


def _differences(stored: Section, wanted: Section, prefix: str) -> Iterator[tuple[str, Scope, Any, Any]]:
    for name, field in type(stored).model_fields.items():
        old, new = getattr(stored, name), getattr(wanted, name)
        if isinstance(old, Section) and type(old) is type(new):
            yield from _differences(old, new, f"{prefix}{name}.")
        elif old != new:
            extra = cast(dict[str, str], field.json_schema_extra or {})
            yield prefix + name, Scope(extra.get("scope", Scope.EXPERIMENT)), old, new


def _shown(value: Any) -> Any:
    return getattr(value, "kind", value)
