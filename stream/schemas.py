"""The JSON Schemas of the scores and alerts topics. `python -m stream.schemas` publishes them."""

import json
from pathlib import Path
from typing import Any

import msgspec

from scoring.outputs import Alert, Score


def _as_written(kind: type) -> dict[str, Any]:
    """The types allow for reading the first release's messages, which had no action and no rules."""
    schema = msgspec.json.schema(kind)
    own = schema["$defs"].pop(kind.__name__)
    for name in ("action", "rules", "listed"):
        (own["properties"][name],) = (
            one for one in own["properties"][name]["anyOf"] if one != {"type": "null"}
        )
    own["required"] += ["action", "rules"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **own, "$defs": schema["$defs"]}


SCHEMAS = {"scores": _as_written(Score), "alerts": _as_written(Alert)}

if __name__ == "__main__":
    for topic, schema in SCHEMAS.items():
        Path(f"docs/schemas/{topic}.json").write_text(json.dumps(schema, indent=2) + "\n")
