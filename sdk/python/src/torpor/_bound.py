"""E2B's classes that need nothing but to be pointed at Torpor."""

from typing import TypeVar, Unpack, cast

import e2b

from torpor._async import AsyncSandbox, AsyncVolume
from torpor._connection import OnTorpor
from torpor._generated.sync import Sandbox, Volume

T = TypeVar("T")


class Template(OnTorpor, e2b.Template):
    """E2B's Template, on Torpor."""


class AsyncTemplate(OnTorpor, e2b.AsyncTemplate):
    """E2B's AsyncTemplate, on Torpor."""


class Secret(OnTorpor, e2b.Secret):
    """E2B's Secret, on Torpor."""


class AsyncSecret(OnTorpor, e2b.AsyncSecret):
    """E2B's AsyncSecret, on Torpor."""


class E2B:
    """The library's classes, bound to one server and key."""

    def __init__(self, **opts: Unpack[e2b.ApiParams]) -> None:
        def bind(cls: type[T]) -> type[T]:
            return cast(type[T], type(cls.__name__, (cls,), {"_bound_api_params": opts}))

        self.Sandbox, self.AsyncSandbox = bind(Sandbox), bind(AsyncSandbox)
        self.Template, self.AsyncTemplate = bind(Template), bind(AsyncTemplate)
        self.Volume, self.AsyncVolume = bind(Volume), bind(AsyncVolume)
        self.Secret, self.AsyncSecret = bind(Secret), bind(AsyncSecret)
