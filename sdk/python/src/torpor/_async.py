"""The classes that wait for the server. `make generate-sdk` derives the sync ones from the async ones."""

from asyncio import sleep
from collections.abc import AsyncGenerator
from datetime import datetime
from functools import cached_property
from typing import Any, Self, TypeVar, Unpack

import e2b
import httpx
from e2b import ApiParams
from e2b.api.client_async import get_transport
from e2b.volume.connection_config import VolumeConnectionConfig
from packaging.version import Version

from torpor._call import Call, Request, Stream, failure_of, retry_delay
from torpor._connection import OnTorpor, resolve
from torpor._generated import models, operations
from torpor._output import result_of

T = TypeVar("T")


class AsyncClient:
    """Sends any of `torpor.operations`. It shares E2B's pool of connections, and needs no closing."""

    def __init__(self, **opts: Unpack[ApiParams]) -> None:
        self._config = e2b.ConnectionConfig(**resolve(opts))

    async def call(self, call: Call[T]) -> T:
        """Sends a request, and returns its answer."""
        response = await self._send(call)
        return call.parse(response.text)

    async def stream(self, stream: Stream[T]) -> AsyncGenerator[T, None]:
        """Sends a request, and yields each value of its answer as it comes."""
        response = await self._send(stream)
        try:
            # httpx's own lines also end at characters that JSON need not escape.
            rest = b""
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield stream.parse(line.decode())
        finally:
            await response.aclose()

    async def _send(self, request: Request[T]) -> httpx.Response:
        config, streams = self._config, isinstance(request, Stream)
        headers = {**config.headers, "X-API-Key": config.api_key or ""}
        # A stream has no deadline, but fails after a minute without the server's heartbeat. A POST is exempt,
        # since a command that waits for its thread has no heartbeat yet.
        transport = get_transport(config, for_streaming=streams and request.method == "GET")
        http = httpx.AsyncClient(base_url=config.api_url, headers=headers, transport=transport)
        retries = config.retries
        while True:
            response = await http.send(request.build(http, None if streams else config.request_timeout), stream=streams)
            if response.is_success:
                return response
            await response.aread()
            delay = retry_delay(response)
            if delay is None or retries == 0:
                raise failure_of(response)
            retries -= 1
            await sleep(delay)


class AsyncThread:
    """A named conversation with a sandbox, which has its own directory, variables and history."""

    def __init__(self, client: AsyncClient, sandbox_id: str, name: str) -> None:
        self._client, self._sandbox_id, self.name = client, sandbox_id, name

    async def run(self, line: str, *, user: str | None = None, time_limit: str | None = None) -> e2b.CommandResult:
        """Runs a shell line after the thread's earlier ones. It returns and raises as `commands.run` does."""
        request = models.CommandRequest(line=line, thread=self.name, user=user, timeout=time_limit)
        events = self._client.stream(operations.start_command(self._sandbox_id, request))
        return result_of([event async for event in events])

    async def get_log(self, *, before: int | None = None, limit: int | None = None) -> list[models.ThreadEntry]:
        """Returns the last commands, or those before a `seq`. It wakes nothing."""
        log = await self._client.call(
            operations.get_thread_log(self._sandbox_id, self.name, before=before, limit=limit)
        )
        return log.entries

    async def delete(self) -> None:
        """Forgets the thread's directory, variables and history."""
        await self._client.call(operations.delete_thread(self._sandbox_id, self.name))


class AsyncSandbox(OnTorpor, e2b.AsyncSandbox):
    """E2B's sandbox, with what Torpor adds. A duration is text such as "500ms", "1h30m", "7d" or "never"."""

    @classmethod
    async def get_or_create(
        cls,
        name: str,
        *,
        template: str | None = None,
        snapshot: str | None = None,
        labels: dict[str, str] | None = None,
        env: dict[str, str] | None = None,
        resources: models.Resources | None = None,
        policy: models.Policy | None = None,
        hooks: models.Hooks | None = None,
        egress: models.Egress | None = None,
        secrets: list[models.SecretGrant] | None = None,
        volumes: list[models.VolumeMount] | None = None,
        public_ports: bool | None = None,
        pool: str | None = None,
        region: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> Self:
        """Returns the team's sandbox of that name as it is, or else creates it with these settings and no timeout."""
        request = models.SandboxRequest(
            name=name,
            template=template,
            snapshot=snapshot,
            labels=labels,
            env=env,
            resources=resources,
            policy=policy,
            hooks=hooks,
            egress=egress,
            secrets=secrets,
            volumes=volumes,
            public_ports=public_ports,
            pool=pool,
            region=region,
        )
        return await cls._open(operations.create_sandbox(request), opts)

    @classmethod
    async def get(cls, name_or_id: str, **opts: Unpack[ApiParams]) -> Self:
        """Returns a sandbox that exists. Unlike `connect`, it wakes nothing and renews no clock."""
        return await cls._open(operations.get_sandbox(name_or_id), opts)

    @classmethod
    async def _open(cls, find: Call[models.Sandbox], opts: ApiParams) -> Self:
        params = cls._resolve_api_params(**opts)
        client = AsyncClient(**params)
        record = await client.call(find)
        if record.state == "expired":
            raise e2b.SandboxNotFoundException(f"sandbox {record.id} has expired: `torpor recover` brings it back")
        info = await cls.get_info(record.id, **params)
        tokens = await client.call(operations.get_sandbox_secrets(record.id))
        headers = {
            "E2b-Sandbox-Id": record.id,
            "E2b-Sandbox-Port": str(e2b.ConnectionConfig.envd_port),
            "X-Access-Token": tokens.access_token,
        }
        return cls(
            sandbox_id=record.id,
            sandbox_domain=info.sandbox_domain,
            envd_version=Version(info.envd_version),
            envd_access_token=tokens.access_token,
            traffic_access_token=tokens.traffic_token,
            connection_config=e2b.ConnectionConfig(extra_sandbox_headers=headers, **params),
        )

    @cached_property
    def client(self) -> AsyncClient:
        """A client with this sandbox's server and key, for the routes that have no method here."""
        params = self.connection_config.get_api_params()
        del params["logger"]
        params["request_timeout"] = params["request_timeout"] or 0  # None would bring back the default.
        return AsyncClient(**params)

    async def inspect(self) -> models.Sandbox:
        """Returns the state, clocks and settings. It wakes nothing."""
        return await self.client.call(operations.get_sandbox(self.sandbox_id))

    async def update(self, change: models.SandboxChange) -> models.Sandbox:
        """Changes the name, labels, variables or other settings, all or none."""
        return await self.client.call(operations.update_sandbox(self.sandbox_id, change))

    async def set_clocks(
        self,
        *,
        auto_pause: str | None = None,
        hibernate_after: str | None = None,
        max_runtime: str | None = None,
        auto_delete: str | None = None,
        snapshot_every: str | None = None,
        snapshot_keep: int | None = None,
    ) -> models.Sandbox:
        """Sets the clocks that are given, and leaves the others."""
        policy = models.Policy(
            auto_pause=auto_pause,
            hibernate_after=hibernate_after,
            max_runtime=max_runtime,
            auto_delete=auto_delete,
            snapshot_every=snapshot_every,
            snapshot_keep=snapshot_keep,
        )
        return await self.update(models.SandboxChange(policy=policy))

    async def set_hooks(
        self,
        *,
        on_start: str | None = None,
        on_pause: str | None = None,
        on_resume: str | None = None,
        time_limit: str | None = None,
    ) -> models.Sandbox:
        """Sets the shell lines that run around transitions. An empty line removes its hook."""
        hooks = models.HookChange(on_start=on_start, on_pause=on_pause, on_resume=on_resume, timeout=time_limit)
        return await self.update(models.SandboxChange(hooks=hooks))

    async def resize(
        self, *, cpus: int | None = None, memory_bytes: int | None = None, disk_bytes: int | None = None
    ) -> models.Sandbox:
        """Changes the size, and keeps the processes. A disk cannot shrink."""
        resources = models.Resources(cpus=cpus, memory_bytes=memory_bytes, disk_bytes=disk_bytes)
        return await self.update(models.SandboxChange(resources=resources))

    async def hibernate(self, *, files_only: bool = False) -> models.Sandbox:
        """Saves the sandbox to disk and frees its memory. The next command or request wakes it."""
        request = models.HibernateRequest(files_only=files_only)
        return await self.client.call(operations.hibernate_sandbox(self.sandbox_id, request))

    async def keep_awake(self, duration: str) -> models.Sandbox:
        """Wakes the sandbox, and keeps it from idle sleep for a time. "0s" ends that."""
        request = models.KeepAwakeRequest(for_=duration)
        return await self.client.call(operations.keep_sandbox_awake(self.sandbox_id, request))

    async def reboot(self) -> models.Sandbox:
        """Ends every process, and boots from the disk."""
        return await self.client.call(operations.reboot_sandbox(self.sandbox_id))

    async def rollback(self, snapshot: str | e2b.SnapshotInfo) -> models.Snapshot:
        """Returns to a snapshot's files and processes. The result is a new snapshot of the state that was replaced."""
        request = models.RollbackRequest(snapshot=snapshot if isinstance(snapshot, str) else snapshot.snapshot_id)
        result = await self.client.call(operations.rollback_sandbox(self.sandbox_id, request))
        return result.kept

    async def diff(self, snapshot: str | e2b.SnapshotInfo | None = None, *, path: str | None = None) -> models.Diff:
        """Lists the files that differ from a snapshot's, or else the template's. It wakes nothing."""
        since = snapshot.snapshot_id if isinstance(snapshot, e2b.SnapshotInfo) else snapshot
        return await self.client.call(operations.diff_sandbox(self.sandbox_id, snapshot=since, path=path))

    async def get_port(self, port: int) -> models.Port:
        """Returns a port's lasting URL, with its secret or the headers that it needs. It wakes nothing."""
        return await self.client.call(operations.get_port(self.sandbox_id, port))

    def thread(self, name: str) -> AsyncThread:
        """Returns the thread of that name. Its first command makes it."""
        return AsyncThread(self.client, self.sandbox_id, name)

    async def list_threads(self) -> list[models.Thread]:
        """Lists the threads. It wakes nothing."""
        page = await self.client.call(operations.list_threads(self.sandbox_id))
        return page.threads

    async def list_events(self, *, after: int | None = None, limit: int | None = None) -> list[models.Event]:
        """Returns the newest events, or those that follow a `seq`, oldest first. It wakes nothing."""
        page = await self.client.call(operations.list_events(sandbox=self.sandbox_id, after=after, limit=limit))
        return page.events

    def follow_events(self, *, after: int | None = None) -> AsyncGenerator[models.Event, None]:
        """Yields events as they happen, first any that follow a `seq`. It ends when the server stops."""
        return self.client.stream(operations.follow_events(sandbox=self.sandbox_id, after=after))

    async def list_connections(self, *, after: int | None = None, limit: int | None = None) -> list[models.Connection]:
        """Returns the newest outbound connections, or those that follow a `seq`, oldest first. It wakes nothing."""
        page = await self.client.call(operations.list_connections(self.sandbox_id, after=after, limit=limit))
        return page.connections

    async def get_usage(self, *, since: datetime | None = None, until: datetime | None = None) -> models.UsageReport:
        """Returns what the sandbox has used, and its cost. It wakes nothing."""
        return await self.client.call(operations.get_usage(sandbox=self.sandbox_id, since=since, until=until))


class AsyncVolume(OnTorpor, e2b.AsyncVolume):
    """E2B's volume, on Torpor. E2B's own forgets its server, and sends file calls to the cloud."""

    _api_url: str | None = None

    @classmethod
    async def create(cls, name: str, **opts: Unpack[ApiParams]) -> Self:
        volume = await super().create(name, **opts)
        volume._api_url = cls._resolve_api_params(**opts)["api_url"]
        return volume

    @classmethod
    async def connect(cls, volume_id: str, **opts: Unpack[ApiParams]) -> Self:
        volume = await super().connect(volume_id, **opts)
        volume._api_url = cls._resolve_api_params(**opts)["api_url"]
        return volume

    def _get_volume_config(self, **opts: Any) -> VolumeConnectionConfig:
        # File calls sign in with the volume's token, so no API key need be set.
        server = self._resolve_api_params(api_url=opts.get("api_url") or self._api_url, api_key="unused")
        opts["api_url"] = server["api_url"]
        return super()._get_volume_config(**opts)
