"""The commands that start a run on other machines."""

import typer

commands = typer.Typer()
