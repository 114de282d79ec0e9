"""The HTTP routes of a run."""

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from fednode.coordinator.metrics import registry_for
from fednode.coordinator.status import Status
from fednode.core.address import Address
from fednode.core.trust import Trust


async def serve(status: Status, address: Address, trust: Trust) -> tuple[web.AppRunner, Address]:
    """The started server, and its address with the port filled in."""
    trust.require_token(address, "--http")
    registry = registry_for(status)

    async def metrics(request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (address.is_loopback or trust.admits(token.encode(errors="replace"))):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def health(request: web.Request) -> web.Response:
        return web.json_response({"status": status.phase}, status=503 if status.phase == "failed" else 200)

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host, address.port).start()
    except OSError as error:
        await runner.cleanup()
        raise address.unusable("--http", error) from None
    return runner, Address(address.host, runner.addresses[0][1])
