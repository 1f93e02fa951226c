"""The token rules. A route needs the read token unless its handler is marked otherwise."""

import base64
import hmac
from collections.abc import Callable
from typing import Literal, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from playcast.stream.http.settings import HttpSettings
from playcast.stream.loopback import is_loopback

Access = Literal["public", "read", "post"]
_H = TypeVar("_H", bound=Callable[..., object])


def needs(access: Access) -> Callable[[_H], _H]:
    """Mark a handler. `public` is for answers that hold nothing about players or the game."""

    def mark(handler: _H) -> _H:
        handler.__dict__["access"] = access
        return handler

    return mark


def guard(settings: HttpSettings) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        access: Access = getattr(request.match_info.handler, "access", "read")
        if access != "public":
            if settings.has_tokens:
                _check_token(request, access, settings)
            else:
                _check_local(request)
        return await handler(request)

    return check


def _check_local(request: web.Request) -> None:
    """Loopback alone does not keep out a web page that is open in a browser on this machine."""
    try:
        host = request.url.host or ""
    except ValueError:
        host = ""
    own_origin = f"http://{request.host}"
    if not is_loopback(host) or request.headers.get("Origin", own_origin) != own_origin:
        raise web.HTTPForbidden(
            text="without a token, only requests to localhost and from no other site are "
            "answered; set read_token or post_token under [http]"
        )


def _check_token(request: web.Request, access: Access, settings: HttpSettings) -> None:
    token = settings.post_token if access == "post" else settings.read_token
    if token is None:
        raise web.HTTPForbidden(text=f"this route is closed; set {access}_token under [http]")
    # Browsers ask for Basic credentials and resend them by themselves: good for the live page,
    # but it would let any site post events.
    basic_allowed = access == "read"
    if not hmac.compare_digest(_offered(request, basic_allowed), token.get_secret_value().encode()):
        scheme = "Basic" if basic_allowed else "Bearer"
        raise web.HTTPUnauthorized(
            text=f"send the {access} token as 'Authorization: Bearer TOKEN'",
            headers={"WWW-Authenticate": f'{scheme} realm="playcast"'},
        )


def _offered(request: web.Request, basic_allowed: bool) -> bytes:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode(errors="replace")
    if scheme.lower() == "basic" and basic_allowed:
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return b""
