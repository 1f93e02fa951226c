"""The worker's HTTP interface."""

from collections.abc import Sequence

from aiohttp import web
from faust import Service

from playcast.stream.context import Context
from playcast.stream.http.events import event_routes
from playcast.stream.http.lookups import Lookup, player_routes
from playcast.stream.http.schemas import schema_routes
from playcast.stream.http.server import serving
from playcast.stream.http.settings import HttpSettings
from playcast.stream.publisher import CANONICAL, Messages
from playcast.telemetry.decoder import Decoder


class HttpService(Service):
    def __init__(
        self,
        settings: HttpSettings,
        context: Context,
        lookup: Lookup,
        other_routes: Sequence[web.AbstractRouteDef] = (),
    ) -> None:
        super().__init__()
        self._settings, self._context = settings, context
        self._routes = [
            *player_routes(lookup),
            *event_routes(Decoder(context.mapping.canonical()), self._publish),
            *schema_routes(),
            *other_routes,
        ]

    async def on_start(self) -> None:
        self.url = await self.add_async_context(serving(self._settings, self._routes))

    async def _publish(self, keys: list[bytes], values: list[bytes]) -> None:
        topic = self._context.settings.topic("events")
        await self._context.publisher.publish(Messages(topic, keys, values, CANONICAL))
