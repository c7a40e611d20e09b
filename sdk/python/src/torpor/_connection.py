"""Points E2B's classes at a Torpor server, and never at E2B's cloud."""

import os
from typing import Unpack
from urllib.parse import urlsplit

from e2b import ApiParams, AuthenticationException, InvalidArgumentException
from e2b.connection_config import ClientFactory

CURE = 'run `eval "$(sudo torpor env)"`'


def resolve(params: ApiParams) -> ApiParams:
    """Fills in each setting that E2B's SDK would otherwise take from its own variables or defaults."""
    url = params.get("api_url") or os.environ.get("TORPOR_URL")
    key = params.get("api_key") or os.environ.get("TORPOR_API_KEY")
    if not url:
        raise InvalidArgumentException(f"TORPOR_URL is not set: {CURE}, or pass api_url")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InvalidArgumentException(f"the server's URL must look like http://127.0.0.1:7700, and is {url!r}")
    if not key:
        raise AuthenticationException(f"TORPOR_API_KEY is not set: {CURE}, or pass api_key")
    url = url.rstrip("/")
    return {
        **params,
        "api_url": url,
        "api_key": key,
        "sandbox_url": params.get("sandbox_url") or url,
        "domain": parts.hostname,  # The server gives each sandbox its real one.
        "debug": False,
    }


class OnTorpor(ClientFactory):
    """Every class method of E2B's gets its settings through this one."""

    @classmethod
    def _resolve_api_params(cls, **opts: Unpack[ApiParams]) -> ApiParams:
        return resolve(super()._resolve_api_params(**opts))
