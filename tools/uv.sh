#!/usr/bin/env bash
# Runs the uv of a virtual environment: uv.sh VENV ARGUMENTS...
# uv reads none of pip's settings, so this passes on those that name a mirror or local wheels.
set -euo pipefail
settings=$("$1/bin/pip" config list)  # with the environment's first

pass_on() {
    local value
    value=$(sed -n "/\.$1=/{s/^[^']*'\(.*\)'$/\1/p;q;}" <<<"$settings")
    if [ -n "$value" ] && [ -z "${!2:-}" ]; then export "$2=${value// /,}"; fi
}

pass_on index-url UV_DEFAULT_INDEX
pass_on find-links UV_FIND_LINKS
exec "$1/bin/uv" "${@:2}"
