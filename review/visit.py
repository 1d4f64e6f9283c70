"""One admitted request, and the rendering of its page."""

import re
import time
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from aiohttp import web
from multidict import MultiDict

from features.clock import describe_span
from features.errors import BadInput, Failure
from features.profile import Profile
from ingest.writing.pages import templates_of
from review import wording
from review.access import NAME_LENGTH, Access
from review.desk import Desk
from review.export import moment
from review.period import Period
from review.store import queue, trail, verdicts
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
    score=wording.score_text,
    plain=wording.in_plain_words,
    part_name=wording.part_name,
    strength=wording.strength,
    report=wording.report_text,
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

    @cached_property
    def period(self) -> Period:
        return Period.read(self.request.query)

    @property
    def profile(self) -> Profile:
        if not self.desk.profile:
            raise Failure("This page needs the workers' profile, and no worker has run in this namespace.")
        return self.desk.profile

    @property
    def is_poll(self) -> bool:
        """Whether an open page asks for news. It then needs nothing from the archive."""
        return "X-Poll" in self.request.headers

    @cached_property
    def ticked(self) -> list[str]:
        return list(dict.fromkeys(map(unquote, self.form.getall("id", []))))

    @property
    def verdict(self) -> bool:
        if self.given("verdict") not in ("fraud", "legitimate"):
            raise BadInput("Choose fraud or not fraud.")
        return self.given("verdict") == "fraud"

    @property
    def seen(self) -> verdicts.Seen:
        if not re.fullmatch(r"(\d{1,15}(\.\d{1,15})?)?", text := self.given("seen"), re.A):
            raise BadInput("The form does not say when it was drawn.")
        return verdicts.Seen(*map(int, filter(None, text.split("."))))

    @property
    def analyst(self) -> str:
        return self.access.analyst(self.request)

    @property
    def author(self) -> str:
        """The name for the audit trail."""
        if name := self.analyst:
            return name
        raise BadInput("Give your name first, for the audit trail.")

    def render(self, template: str, error: Failure | None = None, **values: object) -> web.Response:
        done = 0 if error else self.number("done")
        with self.desk.database.read() as db:
            frame = {
                "statuses": queue.statuses(db),
                "unsent": one(db, "SELECT count(*) FROM outbox") if self.desk.troubles else 0,
                "done": trail.action(db, done) if done else None,
            }
        text = _templates.get_template(template).render(
            namespace=self.desk.settings.namespace,
            troubles=self.desk.troubles.copy(),
            clock=self.desk.clock,
            analyst=self.analyst,
            profile=self.desk.profile,
            query=self.request.query,
            signed_in=bool(self.access.user_header),
            form_token=self.access.form_token,
            here=self.request.rel_url.without_query_params("token", "done"),
            form=self.form,
            ticked=self.ticked,
            error=error,
            **frame,
            **values,
        )
        return web.Response(
            text=text, status=_STATUS.get(type(error), 400) if error else 200, content_type="text/html"
        )


def refusal_page(status: int, text: str, is_admitted: bool) -> web.Response:
    """It needs no database, and shows a stranger nothing."""
    page = _templates.get_template("refusal.html").render(error=text, is_admitted=is_admitted)
    return web.Response(text=page, status=status, content_type="text/html")


def redirect(address: str) -> web.Response:
    return web.Response(status=303, headers={"Location": address})
