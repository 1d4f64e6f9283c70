"""One admitted request, and the rendering of its page."""

import time
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web
from multidict import MultiDict

from features.clock import describe_span
from features.errors import BadInput, Failure
from ingest.writing.pages import templates_of
from review.access import NAME_LENGTH, Access
from review.desk import Desk
from review.export import moment
from review.store import queue, verdicts
from review.store.database import one
from review.store.overview import precision
from stream.messages import decode_alert

NOTE_LENGTH = 2000


class Missing(BadInput):
    """The address names nothing that the desk has."""


_STATUS = {Missing: 404, verdicts.Conflict: 409, Failure: 503}
_templates = templates_of("review")
_templates.globals.update(PAGE=queue.PAGE, NOTE_LENGTH=NOTE_LENGTH, NAME_LENGTH=NAME_LENGTH)
_templates.filters.update(
    number="{:,}".format,
    counted=lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    score=lambda score: f"{score:.3f}" if score is not None and score >= 0 else "none",
    span=describe_span,
    # Seconds would make a live page change all the time.
    away=lambda at: describe_span(gap) if (gap := abs(time.time() - at)) >= 60 else "under a minute",
    moment=moment,
    precision=precision,
    alert=lambda body: decode_alert(body) if body else None,
)


@dataclass(frozen=True)
class Visit:
    desk: Desk
    access: Access
    request: web.Request
    form: MultiDict[str]

    @cached_property
    def view(self) -> queue.View:
        return queue.View.read(self.request.query)

    def given(self, name: str) -> str:
        """A value from the path, the form or the query."""
        sources = (self.request.match_info, self.form, self.request.query)
        return next((source[name] for source in sources if name in source), "").strip()

    def number(self, name: str, default: int = 0) -> int:
        text = self.given(name)
        if text and not (text.isdecimal() and len(text) <= 15):
            raise BadInput(f'"{text}" is not a number that {name} can have.')
        return int(text) if text else default

    def text(self, name: str, limit: int = NOTE_LENGTH) -> str:
        if len(text := self.given(name)) > limit:
            raise BadInput(f"The {name} is longer than {limit:,} characters.")
        return text

    @property
    def page(self) -> int:
        return max(1, self.number("page"))

    @property
    def author(self) -> str:
        """The name for the audit trail."""
        if name := self.access.analyst(self.request):
            return name
        raise BadInput("Give your name first, for the audit trail.")

    def render(self, template: str, error: Failure | None = None, **values: object) -> web.Response:
        done = 0 if error else self.number("done")
        with self.desk.database.read() as db:
            frame = {
                "statuses": queue.statuses(db),
                "unsent": one(db, "SELECT count(*) FROM outbox") if self.desk.troubles else 0,
                "done": verdicts.action(db, done) if done else None,
            }
        text = _templates.get_template(template).render(
            namespace=self.desk.settings.namespace,
            troubles=self.desk.troubles.copy(),
            clock=self.desk.clock,
            analyst=self.access.analyst(self.request),
            signed_in=bool(self.access.user_header),
            form_token=self.access.form_token,
            here=self.request.rel_url.without_query_params("token", "done"),
            form=self.form,
            error=error,
            **frame,
            **values,
        )
        return web.Response(
            text=text, status=_STATUS.get(type(error), 400) if error else 200, content_type="text/html"
        )


def redirect(address: str) -> web.Response:
    return web.Response(status=303, headers={"Location": address})
