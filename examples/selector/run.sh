#!/bin/sh
# Compares quick_learners.py with three built-in selectors. Usage: run.sh FOLDER [KEY=VALUE ...]
set -eu
out=$1
shift
fednode sweep "$(dirname "$0")/study.yaml" "$@" --out "$out" --vary 'seed=[0, 1]' \
    --vary 'clients.selection=["quick_learners:select", random, power_of_choice, oort]'
fednode compare "$out" --target 0.6 --out "$out"
