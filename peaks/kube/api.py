"""Requests to the API server, as raw JSON.

The `kubernetes` package supplies the credentials and the TLS settings. Its generated models are
left out: they decode sixty times slower than msgspec.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from requests.utils import get_environ_proxies, select_proxy

from peaks.errors import InputError, PeaksError
from peaks.kube.target import Target

T = TypeVar("T")

TIMEOUT_SECONDS = 15.0
PAGE_SIZE = 500
CREDENTIALS_SECONDS = 60.0
_READ_BUFFER_BYTES = 2**21


class ApiError(PeaksError):
    """The API server refused a request. `status` is 0 when it gave no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ApiStatus(msgspec.Struct):
    code: int = 0
    message: str = ""


class PageMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct, Generic[T]):
    metadata: PageMeta
    items: list[T]


class Api:
    def __init__(self, target: Target, settings: Any) -> None:
        self._target = target
        self._settings = settings
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=RESTClientObject(settings).ssl_context),
            # Left to aiohttp, the proxy would be looked up in a thread for every request.
            proxy=settings.proxy or select_proxy(settings.host, get_environ_proxies(settings.host)),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_READ_BUFFER_BYTES,
        )
        self._credentials_expire = time.monotonic() + CREDENTIALS_SECONDS

    async def close(self) -> None:
        await self._session.close()

    async def get(self, path: str, kind: type[T], params: Mapping[str, str] | None = None) -> T:
        reply = await self.request("GET", path, params=params)
        try:
            return msgspec.json.decode(reply, type=kind)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"GET {path} gave an unexpected reply: {error}") from None

    async def pages(
        self, path: str, kind: type[T], params: Mapping[str, str] | None = None
    ) -> AsyncIterator[Page[T]]:
        query = {**(params or {}), "limit": str(PAGE_SIZE)}
        while True:
            page = await self.get(path, Page[kind], query)  # type: ignore[valid-type]
            yield page
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    async def list_all(
        self, path: str, kind: type[T], params: Mapping[str, str] | None = None
    ) -> list[T]:
        return [item async for page in self.pages(path, kind, params) for item in page.items]

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> bytes:
        """Send one request and return the reply's body. A PATCH is a JSON merge patch."""
        timeout = aiohttp.ClientTimeout(total=timeout_seconds)
        async with self.open(method, path, body, params, timeout) as response:
            return await response.read()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object,
        params: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        host = self._settings.host.rstrip("/")
        url = f"{host}{path}?{urlencode(params)}" if params else host + path
        headers = await self._headers(method)
        try:
            async with self._session.request(
                method,
                url,
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=timeout,
                server_hostname=self._settings.tls_server_name,
            ) as response:
                if response.status == 401:
                    self._credentials_expire = 0.0
                if response.status >= 400:
                    detail = refusal(await response.read()) or response.reason
                    raise ApiError(response.status, f"{method} {path} was refused: {detail}")
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "no answer in time"
            raise ApiError(0, f"cannot reach the API server at {host}: {cause}") from None

    async def _headers(self, method: str) -> dict[str, str]:
        if time.monotonic() > self._credentials_expire:
            # Token files rotate. One caught half-written is read again after the next 401.
            self._credentials_expire = time.monotonic() + CREDENTIALS_SECONDS
            with suppress(InputError):
                self._settings = await _load_settings(self._target)
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        # Inflating a list on the event loop would hold up the extender.
        headers = {"Content-Type": media, "User-Agent": "peaks", "Accept-Encoding": "identity"}
        if token := self._settings.api_key.get("BearerToken"):
            headers["Authorization"] = token.strip()
        return headers


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Api]:
    settings = await _load_settings(target)
    try:
        api = Api(target, settings)
    except OSError as error:
        raise InputError(f"cannot load the cluster's certificates: {error}") from None
    try:
        yield api
    finally:
        await api.close()


async def _load_settings(target: Target) -> Any:
    if not target.is_configured():
        raise InputError("no cluster is configured: pass --kubeconfig or set KUBECONFIG")
    if target.kubeconfig and not target.kubeconfig.exists():
        raise InputError(f"the kubeconfig {target.kubeconfig} does not exist")
    settings = Configuration()
    files = target.config_files()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            if files:
                await config.load_kube_config(files, target.context, settings, False)
            else:
                config.load_incluster_config(settings, try_refresh_token=False)
    except (yaml.YAMLError, TypeError, AttributeError, KeyError, ValueError):
        # The parser's own message quotes the file, which holds credentials.
        raise InputError(f"{files} is not a valid kubeconfig") from None
    except (config.ConfigException, OSError) as error:
        source = f"the kubeconfig {files}" if files else "the pod's service account"
        raise InputError(f"cannot use {source}: {str(error) or 'timed out'}") from None
    if not settings.host.startswith(("https://", "http://")) or "@" in settings.host:
        raise InputError(f"the server in {files} must be an http(s) URL with no credentials")
    return settings


def refusal(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=ApiStatus).message
    except msgspec.DecodeError:
        return ""
