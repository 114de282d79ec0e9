"""The HTTP routes of a run."""

from collections.abc import Callable, Iterable

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from fednode.coordinator.metrics import registry_for
from fednode.coordinator.status import Status
from fednode.core.address import Address
from fednode.core.trust import Trust

Started = tuple[web.AppRunner, Address]  # the server, and its address with the port filled in


async def serve(status: Status, address: Address, trust: Trust) -> Started:
    return await _start(_monitoring(registry_for(status), lambda: status.phase, address, trust), address, trust)


async def serve_metrics(
    registry: CollectorRegistry, phase: Callable[[], str], address: Address, trust: Trust
) -> Started:
    """Only /metrics and /healthz, for something that outlasts a run."""
    return await _start(_monitoring(registry, phase, address, trust), address, trust)


def _monitoring(
    registry: CollectorRegistry, phase: Callable[[], str], address: Address, trust: Trust
) -> list[web.RouteDef]:
    async def metrics(request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (address.is_loopback or trust.admits(token.encode(errors="replace"))):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def health(request: web.Request) -> web.Response:
        return web.json_response({"status": phase()}, status=503 if phase() == "failed" else 200)

    return [web.get("/metrics", metrics), web.get("/healthz", health)]


async def _start(routes: Iterable[web.RouteDef], address: Address, trust: Trust) -> Started:
    trust.require_token(address, "--http")
    application = web.Application()
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host, address.port).start()
    except OSError as error:
        await runner.cleanup()
        raise address.unusable("--http", error) from None
    return runner, Address(address.host, runner.addresses[0][1])
