"""What the generated operations are made of: a request, and how to read its answer."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar, cast
from urllib.parse import quote

import e2b
import httpx
from pydantic import BaseModel, ConfigDict

T = TypeVar("T")

EXCEPTIONS: dict[int, type[Exception]] = {
    400: e2b.InvalidArgumentException,
    401: e2b.AuthenticationException,
    404: e2b.NotFoundException,
    429: e2b.RateLimitException,
    503: e2b.ServiceBusyException,
    507: e2b.NotEnoughSpaceException,
}


class Model(BaseModel):
    """A request or an answer. A misspelt field is refused, but one that a newer server adds is not."""

    model_config = ConfigDict(extra="forbid", validate_by_name=True, defer_build=True)


@dataclass(frozen=True)
class Request(Generic[T]):
    method: str
    path: str
    result: type[T] | None
    query: dict[str, Any] = field(default_factory=dict)
    body: Model | None = None

    def build(self, http: httpx.Client | httpx.AsyncClient, timeout: float | None) -> httpx.Request:
        query = {
            key: value.astimezone().isoformat() if isinstance(value, datetime) else value
            for key, value in self.query.items()
            if value is not None
        }
        body = self.body.model_dump(mode="json", by_alias=True, exclude_none=True) if self.body else None
        return http.build_request(self.method, "/torpor/v1" + self.path, params=query, json=body, timeout=timeout)

    def parse(self, text: str) -> T:
        if self.result is None:
            return cast(T, None)
        return cast(T, cast(type[Model], self.result).model_validate_json(text, extra="ignore"))


class Call(Request[T]):
    """A request that has one answer."""


class Stream(Request[T]):
    """A request whose answer is one value a line."""


def segment(value: str | int) -> str:
    """Quotes part of a path. Dots would lead to another route: deleting the thread ".." would delete its sandbox."""
    if value in ("", ".", ".."):
        raise e2b.InvalidArgumentException(f"{value!r} is not a name or an id")
    return quote(str(value), safe="")


def retry_delay(response: httpx.Response) -> int | None:
    """Returns the seconds to wait if the rate quota refused a request. No other failure is safe to repeat."""
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if response.status_code == 429 and seconds.isdecimal() else None


def failure_of(response: httpx.Response) -> Exception:
    try:
        message = response.json()["message"]
    except (ValueError, KeyError, TypeError):  # A proxy answered.
        message = response.text[:500]
    failure = EXCEPTIONS.get(response.status_code, e2b.SandboxException)(f"{response.status_code}: {message}")
    if isinstance(failure, e2b.SandboxException):
        failure.status_code = response.status_code
    return failure
