"""The set-up form of each workload, made from its schema, and the shipped configs that fill it."""

import io
import itertools
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from ruamel.yaml import YAML

from fednode import shipped
from fednode.core import documents, registry
from fednode.core.config import Config
from fednode.core.loading import load_config
from fednode.core.schema import Section

# Settings of the system, and of what guards or disturbs it, in whichever workload has them.
ADVANCED = {*Config.model_fields, "network", "privacy", "aggregation", "compression", "faults"} - {"seed"}
HIDDEN = ("workload", "module_path", "kind")  # the form sets these itself, or a request may not
TYPED = ("model_architecture", "net_arch")  # a text box, though a config file may give a section there

Schema = Mapping[str, Any]  # JSON Schema, as pydantic writes it
Field = dict[str, Any]


@cache
def describe() -> dict[str, Any]:
    workloads = []
    for name in registry.names():
        config = registry.find(name).config
        schema = config.model_json_schema()
        fields = _fields(schema, schema.get("$defs", {}))
        workloads.append({"name": name, "fields": _without(fields, schema.get("inapplicable", ()))})
    return {"default": Config.model_fields["workload"].default, "workloads": workloads, "presets": _presets()}


def as_yaml(document: Mapping[str, Any]) -> str:
    writer = YAML(pure=True)
    text = io.StringIO()
    writer.dump(document, text)
    return text.getvalue()


def _without(fields: list[Field], inapplicable: Collection[str], prefix: str = "") -> list[Field]:
    """`inapplicable` has dotted keys, and `KEY=NAME` for one of a key's choices."""
    kept = []
    for field in fields:
        path = prefix + field["name"]
        if path in inapplicable:
            continue
        if "fields" in field:
            field["fields"] = _without(field["fields"], inapplicable, f"{path}.")
        if "names" in field:
            field["names"] = [name for name in field["names"] if f"{path}={name}" not in inapplicable]
            field["kinds"] = {
                name: kind for name, kind in field["kinds"].items() if f"{path}={name}" not in inapplicable
            }
        kept.append(field)
    return kept


def _fields(section: Schema, definitions: Schema) -> list[Field]:
    properties = {name: entry for name, entry in section.get("properties", {}).items() if name not in HIDDEN}
    return [_field(name, entry, definitions) for name, entry in properties.items()]


def _field(name: str, entry: Schema, definitions: Schema) -> Field:
    """A `section` has `fields`. A `choice` has `kinds`, each with fields, and may take other values too.

    A list whose places all have titles has `parts`, a field for each place.
    """
    members = _members(entry, definitions)
    sections = [member for member in members if "properties" in member and name not in TYPED]
    others = [member for member in members if "properties" not in member]
    field: Field = {"name": name, "help": entry.get("description", ""), "default": entry.get("default")}
    field["advanced"] = name in ADVANCED
    kinds = {_kind(section): section for section in sections if _kind(section)}
    if sections and not kinds:
        return field | {"type": "section", "fields": _fields(sections[0], definitions)}
    places = entry.get("prefixItems", [])
    if places and all("title" in place for place in places):
        parts = [_field(place["title"], place, definitions) for place in places]
        return field | {"type": "parts", "parts": parts}
    names = []
    takes = []
    for member in others:
        if "enum" in member:
            names += member["enum"]
        elif "const" in member:
            names.append(member["const"])
        else:
            takes.append(member.get("type", "any"))
    if "boolean" in takes:
        names += [True, False]
    field |= {"type": "choice" if kinds else "value", "names": [*names, *entry.get("examples", ())]}
    field["takes"] = [kind for kind in dict.fromkeys(takes) if kind != "boolean"]
    field["kinds"] = {
        kind: {"help": section.get("description", "").partition("\n\n")[0], "fields": _fields(section, definitions)}
        for kind, section in kinds.items()
    }
    return field


def _members(entry: Schema, definitions: Schema) -> list[Schema]:
    """The alternatives of a union, with references followed."""
    if "$ref" in entry:
        return _members(definitions[entry["$ref"].rpartition("/")[2]], definitions)
    alternatives = entry.get("anyOf") or entry.get("oneOf") or entry.get("allOf")
    return [member for part in alternatives for member in _members(part, definitions)] if alternatives else [entry]


def _kind(section: Schema) -> str:
    return str(section["properties"].get("kind", {}).get("default", ""))


def _presets() -> list[dict[str, Any]]:
    presets = []
    for name, file in shipped.configs().items():
        text = file.read_text(encoding="utf-8")
        document = documents.parse(text, file.name, as_json=file.name.endswith(".json"))
        config = load_config(document)
        comment = itertools.takewhile(lambda line: line.startswith("#"), text.splitlines())
        about = " ".join(line.lstrip("# ") for line in comment)
        given = _given(config, config.model_dump(mode="json"), document)
        presets.append({"name": name, "about": about, "config": {"workload": config.workload} | given})
    return presets


def _given(section: Section, values: Mapping[str, Any], written: Any) -> dict[str, Any]:
    """The keys that a config sets, in the schema's spelling, and with each choice as a mapping."""
    given = {}
    spelled = {section.spell(name): written[name] for name in written} if isinstance(written, dict) else {}
    for name, value in values.items():
        if name in spelled or name == "kind":
            inner = getattr(section, name)
            given[name] = _given(inner, value, spelled.get(name)) if isinstance(inner, Section) else value
    return given
