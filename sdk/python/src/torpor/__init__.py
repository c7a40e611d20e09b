"""E2B's SDK for a Torpor server, with Torpor's own features. It reads TORPOR_URL and TORPOR_API_KEY."""

from torpor._async import AsyncClient as AsyncClient
from torpor._async import AsyncSandbox as AsyncSandbox
from torpor._async import AsyncThread as AsyncThread
from torpor._async import AsyncVolume as AsyncVolume
from torpor._bound import E2B as E2B
from torpor._bound import AsyncSecret as AsyncSecret
from torpor._bound import AsyncTemplate as AsyncTemplate
from torpor._bound import Secret as Secret
from torpor._bound import Template as Template
from torpor._generated import models as models
from torpor._generated import operations as operations
from torpor._generated.e2b_exports import *  # noqa: F403
from torpor._generated.sync import Client as Client
from torpor._generated.sync import Sandbox as Sandbox
from torpor._generated.sync import Thread as Thread
from torpor._generated.sync import Volume as Volume
