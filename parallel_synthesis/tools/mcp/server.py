"""One MCP server and its tools. If it dies or hangs, that call fails, and the next one starts it again."""

import asyncio
import json
import logging
import os
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from parallel_synthesis.errors import ServiceError, ToolError, UserError, describe
from parallel_synthesis.system.concurrency import start_thread
from parallel_synthesis.tools.base import AnyArguments, Caller, Output, Tool
from parallel_synthesis.tools.mcp.config import ServerEntry
from parallel_synthesis.transcript.messages import as_json

_START_SEC = 120  # npx and uvx download a server when it is first started
_PROBE_SEC = 5
_LAST_WORDS_BYTES = 2000

# Its records quote addresses and a server's raw output, which may hold keys. Failures reach us as exceptions.
logging.getLogger("mcp").setLevel(logging.CRITICAL)


class McpServer:
    def __init__(self, name: str, entry: ServerEntry) -> None:
        self.name, self._entry = name, entry
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None
        self._is_done = asyncio.Event()

    def list_tools(self) -> list[Tool]:
        """On a connection of its own, since the run's event loop may be busy with this very call, or not exist yet."""
        try:
            listed = start_thread(lambda: asyncio.run(McpServer(self.name, self._entry)._list_once())).result()
        except ServiceError as error:
            raise UserError(str(error)) from None
        if not listed:
            raise UserError(f"The MCP server {self.name} offers no tools.")
        return [McpTool(self, tool.name, tool.description or "", tool.input_schema) for tool in listed]

    async def open(self) -> None:
        try:
            await self._connected()
        except ServiceError as error:
            raise UserError(str(error)) from None

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder and self._client:
            self._is_done.set()
            if not self._client.done():
                holder.cancel()
            await asyncio.wait([holder])

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        client = await self._connected()
        holder = self._holder
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise ToolError(self._entry.hide_secrets(error.message)) from None
            is_lost = not isinstance(error, MCPError) or error.code in (types.CONNECTION_CLOSED, types.INVALID_REQUEST)
            if is_lost and holder is self._holder:
                await self.close()
            raise self._failure("failed", error) from None
        text = "\n".join(map(_as_text, result.content))
        if result.structured_content is not None and not _is_repeated(result.structured_content, result.content):
            text = f"{text}\n{as_json(result.structured_content)}".lstrip()
        text = self._entry.hide_secrets(text or "It returned nothing.")
        return Output(f"Error: {text}" if result.is_error else text, not result.is_error, [f"mcp:{self.name}"])

    async def recover(self) -> None:
        """After a call has timed out. A server that still answers was only slow, and keeps its state."""
        holder = self._holder
        try:
            async with asyncio.timeout(_PROBE_SEC):
                await (await self._connected()).list_tools(cache_mode="bypass")
        except Exception:
            if holder is self._holder:
                await self.close()

    async def _list_once(self) -> list[types.Tool]:
        try:
            client = await self._connected()
            tools: dict[str, types.Tool] = {}
            cursors: list[str | None] = [None]
            async with asyncio.timeout(_START_SEC):
                while True:
                    listing = await client.list_tools(cursor=cursors[-1])
                    tools |= {tool.name: tool for tool in listing.tools}
                    if listing.next_cursor in cursors:  # any text is a cursor, the empty one too
                        break
                    cursors.append(listing.next_cursor)
        except ServiceError:
            raise
        except Exception as error:
            raise self._failure("did not list its tools", error) from None
        finally:
            await self.close()
        return list(tools.values())

    async def _connected(self) -> Client:
        if not self._holder or self._holder.done() or not self._client:
            self._client, self._is_done = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._client.add_done_callback(lambda client: client.cancelled() or client.exception())
            self._holder = asyncio.create_task(self._hold(self._client, self._is_done))
        return await asyncio.shield(self._client)

    async def _hold(self, ready: asyncio.Future[Client], is_done: asyncio.Event) -> None:
        """The SDK's connection must be opened and closed by one task."""
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                async with asyncio.timeout(_START_SEC) as start, AsyncExitStack() as stack:
                    ready.set_result(await stack.enter_async_context(Client(await self._transport(stack, stderr))))
                    start.reschedule(None)
                    await is_done.wait()
            except Exception as error:
                if not ready.done():
                    ready.set_exception(self._failure("did not start", error, _last_line(stderr)))

    async def _transport(self, stack: AsyncExitStack, stderr: Any) -> Any:
        entry = self._entry
        if entry.command:
            command, cwd = _from_home(entry.command), entry.cwd and _from_home(entry.cwd)
            # The SDK adds a few harmless variables, such as PATH. Our own keys are not passed on.
            parameters = StdioServerParameters(
                command=command, args=entry.args, env=entry.variables, cwd=cwd, encoding_error_handler="replace"
            )
            return stdio_client(parameters, stderr)
        if entry.uses_sse:
            return sse_client(entry.url, entry.headers)
        http = httpx2.AsyncClient(headers=entry.headers, timeout=httpx2.Timeout(_START_SEC, read=None))
        return streamable_http_client(entry.url, http_client=await stack.enter_async_context(http))

    def _failure(self, what: str, error: BaseException, last_words: str = "") -> ServiceError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = self._entry.hide_secrets(last_words or describe(error))[:300].rstrip(".")
        return ServiceError(f"The MCP server {self.name} {what}: {cause}.")


@dataclass(frozen=True)
class McpTool:
    server: McpServer
    name: str
    description: str
    parameters: dict[str, Any]
    arguments = AnyArguments  # the server checks them

    async def run(self, arguments: AnyArguments, caller: Caller) -> Output:
        return await self.server.call(self.name, arguments.model_dump())

    async def recover(self) -> None:
        await self.server.recover()


def _from_home(path: str) -> str:
    return str(Path(path).expanduser()) if path.startswith("~/") else path


def _as_text(part: Any) -> str:
    if isinstance(part, types.ResourceLink):
        return f"{part.name}: {part.uri}"
    text = getattr(getattr(part, "resource", part), "text", None)
    return f"[A part of type {part.type} is left out: only text is passed on.]" if text is None else text


def _is_repeated(structured: Any, content: list[Any]) -> bool:
    """Servers are to repeat it as text. Some wrap a plain value as "result", and give a list's items as parts."""
    texts = list(map(_as_text, content))
    values = list(map(_parsed, texts))
    forms = [texts, values, *([texts[0], values[0]] if len(texts) == 1 else [])]
    return structured in values or any(structured == {"result": form} for form in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _last_line(file: IO[str]) -> str:
    end = os.fstat(file.fileno()).st_size
    tail = os.pread(file.fileno(), _LAST_WORDS_BYTES, max(end - _LAST_WORDS_BYTES, 0))
    return tail.decode(errors="replace").strip().rpartition("\n")[2]
