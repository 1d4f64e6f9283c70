"""The API's OpenAPI description, with the profile's own names for the fields."""

from importlib.metadata import version
from typing import Any

import msgspec

from features.profile import Profile
from features.values import MAX_TEXT
from stream.api.answers import Accepted, Decision, Fallback, Problem

Json = dict[str, Any]
_ID = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_TEXT}
_PROBLEMS = {
    400: "The body is no JSON object.",
    401: "The token is missing or wrong.",
    404: "No payment with this id has been decided.",
    408: "The body did not come in time.",
    413: "The body is larger than 256 KiB.",
    422: "The message cannot be right. `cause` and `reason` are those of a dead letter.",
    429: "Too many requests are waiting. Kafka was not given the message.",
    503: "Kafka did not take the message, or a server does not answer. It is safe to try again.",
}


def describe_api(profile: Profile | None) -> Json:
    """Before the namespace has a profile, a body is just an object."""
    (decision, fallback, accepted, problem), schemas = msgspec.json.schema_components(
        [Decision, Fallback, Accepted, Problem], ref_template="#/components/schemas/{name}"
    )

    def operation(name: str, summary: str, status: int, answer: Json, refusals: tuple[int, ...]) -> Json:
        responses = {str(status): {"description": "The answer.", **_content(answer)}}
        responses |= {str(code): {"description": _PROBLEMS[code], **_content(problem)} for code in refusals}
        return {"operationId": name, "summary": summary, "responses": responses}

    posted = (400, 401, 408, 413, 422, 429, 503)
    decide = operation(
        "decide", "Approve, review or decline a payment", 200, {"anyOf": [decision, fallback]}, posted
    )
    label = operation("label", "Report that a payment is fraud, or is not", 202, accepted, posted)
    look_up = operation("lookUp", "The latest decision on a payment", 200, decision, (401, 404, 429, 503))
    payment, report = (_payment(profile), _label(profile)) if profile else ({}, {})
    id_ = {"name": "id", "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "fraudline", "version": version("fraudline")},
        "security": [{"token": []}],
        "paths": {
            "/v1/decisions": {"post": decide | _body(payment)},
            "/v1/decisions/{id}": {"get": look_up | {"parameters": [id_]}},
            "/v1/labels": {"post": label | _body(report)},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _body(fields: Json) -> Json:
    return {"requestBody": {"required": True, **_content({"type": "object", **fields})}}


def _time(profile: Profile) -> Json:
    if profile.time_format == "datetime":
        return {"type": "string", "format": "date-time"}
    earliest, latest = map(profile.clock.write, profile.times)
    return {"type": "number", "minimum": earliest, "maximum": latest}


def _payment(profile: Profile) -> Json:
    fields = {profile.id: _ID, profile.time: _time(profile), profile.amount: {"type": "number"}}
    required = [name for name in fields if name != profile.time or not profile.time_columns]
    description = "A transaction as on the topic. Send every other column that you have."
    return {"description": description, "required": required, "properties": fields}


def _label(profile: Profile) -> Json:
    fields = {
        profile.id: _ID,
        profile.label: {"enum": [0, 1], "description": "Needed unless `retracted` is true."},
        "source": {"type": "string", "maxLength": MAX_TEXT},
        "reported_at": _time(profile),
        "retracted": {"type": "boolean"},
    }
    return {"required": [profile.id], "properties": fields}
