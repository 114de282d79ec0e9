"""Heads-up Texas Hold'em. docs/holdem.md is its manual."""
