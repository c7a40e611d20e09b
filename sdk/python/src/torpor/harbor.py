"""A Harbor environment: `harbor run --env torpor.harbor:TorporEnvironment`.

A task's Compose stack is started once, and saved with its memory as a snapshot. Each trial is a running copy of that.
"""

import asyncio
import contextlib
import hashlib
import json
import shlex
import tempfile
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import e2b
from harbor.environments import definition, docker, tar_transfer
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.compose_service_ops import ComposeServiceOpsMixin
from harbor.environments.dind_compose import DinDComposeOps
from harbor.environments.docker.compose_env import ComposeInfraEnvVars, legacy_log_mount_env_vars
from harbor.models.task.config import NetworkMode, NetworkPolicy

from torpor import AsyncClient, AsyncSandbox, models, operations

CONTEXT = "/harbor/environment"
MIB = 1 << 20
DEFAULT_DISK_MB = 10 * 1024

# The trials of one stack share a lock, so that only the first builds it.
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
# The stacks that this process has built, which --force-build need not build again.
_built: set[str] = set()


def _egress_of(policy: NetworkPolicy) -> models.Egress:
    return models.Egress(no_internet=policy.network_mode != NetworkMode.PUBLIC, allow=list(policy.allowed_hosts))


class _Stack(DinDComposeOps):
    """Docker Compose in one sandbox. Harbor's base class builds commands and transfers on these steps."""

    _SELF_BIND_LOG_DIRS = True
    _MAIN_LOGIN_SHELL = False

    def __init__(
        self, env: "TorporEnvironment", sandbox: AsyncSandbox, files: list[str], variables: dict[str, str]
    ) -> None:
        self._env, self.sandbox, self._variables = env, sandbox, variables
        self._compose = ["docker", "compose", "--project-name", "task", "--project-directory", CONTEXT]
        self._compose += [f"--file={path}" for path in files]

    async def require(self, command: str) -> None:
        await self.sandbox.commands.run(command, user="root", timeout=0)

    async def require_compose(self, *subcommand: str) -> None:
        result = await self._compose_exec(list(subcommand))
        if result.return_code != 0:
            raise RuntimeError(f"docker compose {' '.join(subcommand)} failed:\n{result.stdout}{result.stderr}")

    async def _compose_exec(self, subcommand: list[str], timeout_sec: int | None = None) -> ExecResult:
        return await self._host_exec(shlex.join(self._compose + subcommand), timeout_sec)

    async def _host_exec(self, command: str, timeout_sec: int | None = None) -> ExecResult:
        result: e2b.CommandResult
        try:
            result = await self.sandbox.commands.run(
                command, user="root", envs=self._variables, timeout=timeout_sec or 0
            )
        except e2b.CommandExitException as failure:
            result = failure
        return ExecResult(stdout=result.stdout, stderr=result.stderr, return_code=result.exit_code)

    async def _stage_file_to_host(self, source_path: Path | str, host_path: str) -> None:
        with await asyncio.to_thread(open, source_path, "rb") as file:
            await self.sandbox.files.write(host_path, file, user="root")
        mode = (await asyncio.to_thread(Path(source_path).stat)).st_mode & 0o777
        await self.require(f"chmod {mode:o} {shlex.quote(host_path)}")

    async def _stage_dir_to_host(self, source_dir: Path | str, host_dir: str) -> None:
        archive = f"/tmp/{uuid4().hex}.tar.gz"
        with tempfile.TemporaryFile() as file:
            await asyncio.to_thread(tar_transfer.pack_dir, source_dir, file)
            file.seek(0)
            await self.sandbox.files.write(archive, file, user="root")
        await self.require(f"{tar_transfer.remote_unpack_command(archive, host_dir)} && rm {archive}")

    async def _fetch_file_from_host(self, host_path: str, target_path: Path | str) -> None:
        chunks = await self.sandbox.files.read(host_path, format="stream", user="root")
        with await asyncio.to_thread(open, target_path, "wb") as file:
            async for chunk in chunks:
                file.write(chunk)

    async def _fetch_dir_from_host(self, host_dir: str, target_dir: Path | str) -> None:
        archive = f"/tmp/{uuid4().hex}.tar.gz"
        # tar exits with 1 if a file grew while it was read, as a log may.
        await self.require(f"{tar_transfer.remote_pack_command(host_dir, archive)} || [ $? = 1 ]")
        with tempfile.NamedTemporaryFile() as file:
            await self._fetch_file_from_host(archive, file.name)
            await asyncio.to_thread(tar_transfer.extract_dir_from_file, file.name, target_dir)
        await self.sandbox.files.remove(archive, user="root")


class TorporEnvironment(ComposeServiceOpsMixin, BaseEnvironment):
    """Runs a task under Docker Compose in a sandbox. `template` names one that has Docker."""

    def __init__(self, *args: Any, template: str = "docker", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._template = template
        self._name = f"harbor-trial-{uuid4().hex[:20]}"
        self._started: _Stack | None = None

    @staticmethod
    def type() -> str:
        return "torpor"

    @classmethod
    def preflight(cls) -> None:
        try:
            AsyncClient()
        except (e2b.InvalidArgumentException, e2b.AuthenticationException) as failure:
            raise SystemExit(str(failure)) from None

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True)

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            docker_compose=True,
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @property
    def _uses_compose(self) -> bool:
        return True

    @property
    def _stack(self) -> _Stack:
        if self._started is None:
            raise RuntimeError("the environment has not been started")
        return self._started

    def _validate_definition(self) -> None:
        definition.require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    def _compose_files(self, prebuilt: bool) -> dict[str, str]:
        """Returns the text of each Compose file by its path in the sandbox, in the order in which they apply."""
        base = docker.COMPOSE_PREBUILT_PATH if prebuilt else docker.COMPOSE_BUILD_PATH
        own = self.environment_dir / definition.COMPOSE_FILE_NAME
        texts = [path.read_text() for path in (base, own, *self.extra_docker_compose_paths) if path.exists()]
        main = {
            "environment": {name: value.replace("$", "$$") for name, value in self._startup_env().items()},
            "volumes": [docker.self_bind_mount(mount) if mount["type"] == "bind" else mount for mount in self._mounts],
        }
        texts.append(json.dumps({"services": {"main": main}}, sort_keys=True))
        return {f"/harbor/compose/{index}.yaml": text for index, text in enumerate(texts)}

    def _compose_variables(self) -> dict[str, str]:
        harbors = ComposeInfraEnvVars(
            main_image_name="task-main",
            context_dir=CONTEXT,
            prebuilt_image_name=self.task_env_config.docker_image,
            cpus=self._effective_cpus,
            memory=f"{self._effective_memory_mb}M" if self._effective_memory_mb else None,
        )
        logs = legacy_log_mount_env_vars(self._mounts, host_value="target")
        return {**self._startup_env(), **harbors.to_env_dict(), **logs}

    def _resources(self) -> models.Resources:
        cpus, memory, disk = self._effective_cpus, self._effective_memory_mb, self._effective_storage_mb or 0
        return models.Resources(
            cpus=int(cpus) if cpus else None,
            memory_bytes=memory * MIB if memory else None,
            disk_bytes=disk * MIB if disk > DEFAULT_DISK_MB else None,
        )

    async def start(self, force_build: bool) -> None:
        prebuilt = definition.should_use_prebuilt_docker_image(
            self.environment_dir, docker_image=self.task_env_config.docker_image, force_build=force_build
        )
        files, egress = self._compose_files(prebuilt), _egress_of(self.network_policy)
        inputs = [self._template, self.environment_id, files, self._compose_variables()]
        inputs += [self._resources().model_dump(), egress.model_dump()]
        snapshot = "harbor-" + hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:24]
        async with _locks.setdefault(snapshot, asyncio.Lock()):
            if (force_build and snapshot not in _built) or not await self._exists(snapshot):
                await self._build(snapshot, files, egress)
                _built.add(snapshot)
        self._started = await self._create(self._name, files, snapshot=snapshot, egress=egress)
        await self._upload_environment_dir_after_start()

    async def _exists(self, snapshot: str) -> bool:
        try:
            await AsyncClient().call(operations.get_snapshot(snapshot))
        except e2b.NotFoundException:
            return False
        return True

    async def _create(self, name: str, files: dict[str, str], **settings: Any) -> _Stack:
        sandbox = await AsyncSandbox.get_or_create(
            name,
            labels={"harbor.task": self.environment_name, "harbor.session": self.session_id},
            policy=models.Policy(auto_delete="1d"),  # It would otherwise outlive a Harbor that was killed.
            request_timeout=0,  # Harbor has its own limits, and a first create builds the template.
            **settings,
        )
        return _Stack(self, sandbox, list(files), self._compose_variables())

    async def _build(self, snapshot: str, files: dict[str, str], egress: models.Egress) -> None:
        name = f"harbor-build-{uuid4().hex[:20]}"
        try:
            stack = await self._create(name, files, template=self._template, resources=self._resources())
            await stack.require(shlex.join(["install", "-d", "-m", "777", CONTEXT, *self._mount_targets()]))
            if self.environment_dir.is_dir():
                await stack._stage_dir_to_host(self.environment_dir, CONTEXT)
            for path, text in files.items():
                await stack.sandbox.files.write(path, text, user="root")
            # Images are pulled and built with the network open. Services start under the task's rules.
            await stack.require_compose("up", "--no-start")
            await stack.sandbox.update(models.SandboxChange(egress=egress))
            await stack.require_compose("up", "--wait", "--no-build", "--no-recreate")
            await stack.sandbox.create_snapshot(snapshot)
        finally:
            await self._delete(name)

    async def _delete(self, name: str) -> None:
        with contextlib.suppress(e2b.NotFoundException):
            await AsyncClient().call(operations.delete_sandbox(name))

    async def stop(self, delete: bool) -> None:
        if delete:
            await self._delete(self._name)
        elif self._started:
            await self._started.sandbox.set_clocks(auto_delete="never")
            await self._started.sandbox.hibernate()
        self._started = None

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self._stack.sandbox.update(models.SandboxChange(egress=_egress_of(network_policy)))

    def _compose_service_transport(self, service: str | None) -> _Stack:
        return self._stack

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd = cwd or self.task_env_config.workdir
        return await self._stack.exec(command, cwd, self._merge_env(env), timeout_sec, self._resolve_user(user))

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._stack.upload_file(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._stack.upload_dir(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self._stack.download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._stack.download_dir(source_dir, target_dir)
