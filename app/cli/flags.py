"""The arguments and flags that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="A JSON or YAML file.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Edits of the config.")]

Nodes = Annotated[int | None, Option(metavar="N", help="Local node processes; 0 computes in this process.")]
Out = Annotated[Path | None, Option(metavar="RUN", help="The run folder. Default: a new one under runs/.")]
Listen = Annotated[str | None, Option(metavar="HOST:PORT", help="Wait for nodes here, and start none.")]
Http = Annotated[str, Option(metavar="HOST:PORT", help="Where to serve the dashboard, /metrics and /healthz.")]
Stay = Annotated[bool, Option("--stay", help="Keep serving HTTP after the end, until Ctrl-C or SIGTERM.")]
Force = Annotated[bool, Option("--force", help="Start even if the run is not expected to fit in memory.")]
Profile = Annotated[bool, Option("--profile", help="Show where the time went, and write trace.json.")]

TokenFile = Annotated[Path | None, Option(metavar="FILE", help="The fleet's token. Default: $FEDNODE_TOKEN.")]
ClientTokens = Annotated[Path | None, Option(metavar="FILE", help="A `NAME: TOKEN` line for each private client.")]
TlsCert = Annotated[Path | None, Option(metavar="FILE", help="This side's certificate.")]
TlsKey = Annotated[Path | None, Option(metavar="FILE", help="That certificate's key.")]
TlsCa = Annotated[Path | None, Option(metavar="FILE", help="The authority that the other side must be signed by.")]

ANY_LOCAL_PORT = "127.0.0.1:0"
