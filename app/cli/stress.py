"""The stress command."""

import typer

commands = typer.Typer()
