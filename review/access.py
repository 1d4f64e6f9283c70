"""Who may use the desk: the Host and Origin checks, the access token, and the analyst's name."""

import hmac
import ipaddress
import secrets
from urllib.parse import quote, unquote, urlsplit

from aiohttp import web
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

NAME_LENGTH = 80
_NAME_COOKIE = "fraudline-analyst"


class Access(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FRAUDLINE_REVIEW_", env_ignore_empty=True, frozen=True)

    token: str = Field(default_factory=lambda: secrets.token_hex(24), repr=False)
    hosts: str = ""
    """The names that the desk is reached by, besides localhost and plain addresses."""
    user_header: str | None = None
    """The header in which a sign-in proxy names the analyst."""

    def _derived(self, purpose: str) -> str:
        return hmac.new(self.token.encode(), purpose.encode(), "sha256").hexdigest()

    @property
    def form_token(self) -> str:
        return self._derived("form")

    @property
    def _session_cookie(self) -> str:
        # Browsers share cookies between ports, so each desk on a host needs a name of its own.
        return f"fraudline-{self._derived('name')[:8]}"

    def admit(self, request: web.Request, listening_on: str) -> None:
        """Raises the refusal, unless the request is for this desk, from its own pages, and has the token."""
        host = _host_name(f"//{request.host}")
        names = f"localhost,{listening_on},{self.hosts}".lower().replace(",", " ").split()
        if host not in names and not _is_address(host):
            raise web.HTTPForbidden(text=f'The desk is not known as "{host}". See FRAUDLINE_REVIEW_HOSTS.')
        origin = request.headers.get("Origin")
        own = (None, f"http://{request.host}", f"https://{request.host}")
        if origin not in own:
            raise web.HTTPForbidden(text="The request came from another site. A proxy must pass Host on.")
        if not (self._has_token(request) or self._has_session(request)):
            raise web.HTTPUnauthorized(
                text="Open the address that `fraudline review` printed, which holds the access token.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        if self.user_header and not self.analyst(request):
            raise web.HTTPForbidden(text=f"The sign-in proxy sent no {self.user_header} header.")

    def check_form(self, given: str) -> None:
        if not _same(given, self.form_token):
            raise web.HTTPForbidden(
                text="Nothing was saved, because the form is from before the desk restarted."
            )

    def _has_token(self, request: web.Request) -> bool:
        in_header = _same(request.headers.get("Authorization", ""), f"Bearer {self.token}")
        return in_header or _same(request.query.get("token", ""), self.token)

    def _has_session(self, request: web.Request) -> bool:
        return _same(request.cookies.get(self._session_cookie, ""), self._derived("session"))

    def keep_session(self, request: web.Request, response: web.StreamResponse) -> None:
        if _same(request.query.get("token", ""), self.token):
            _set_cookie(request, response, self._session_cookie, self._derived("session"))

    def analyst(self, request: web.Request) -> str:
        if self.user_header:
            name = request.headers.get(self.user_header, "")
        else:
            name = unquote(request.cookies.get(_NAME_COOKIE, ""))
        return "".join(filter(str.isprintable, name)).strip()[:NAME_LENGTH]


def keep_name(request: web.Request, response: web.StreamResponse, name: str) -> None:
    _set_cookie(request, response, _NAME_COOKIE, quote(name, safe=""))


def _set_cookie(request: web.Request, response: web.StreamResponse, name: str, value: str) -> None:
    secure = request.headers.get("X-Forwarded-Proto") == "https"
    response.set_cookie(name, value, httponly=True, samesite="Lax", secure=secure)


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_address(host: str) -> bool:
    """DNS rebinding needs a name, so a plain address is safe."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
