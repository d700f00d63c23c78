"""What a page can ask: the news, a check of a plan file, and the operator's commands."""

import asyncio
import json
import time
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack.requests import Request
from kvtrack.settings import Model, Number, Settings, validate
from kvtrack.strict_yaml import MAX_FILE_BYTES, parse_yaml
from kvtrack_tools.console.board import Board
from kvtrack_tools.control.control_client import call, wait_until_attentive

NEWS_WAIT_S = 0.25
MAX_PAGES = 32
COMMAND_LIFE_S = 3.0
"""A command that was held up for longer is dropped: the operator has had time to think that it failed."""


class Watch(Settings):
    after_s: Number


class Command(Settings):
    request: Request
    """Its `record` is the one that the page showed when the operator began the action."""
    seen_s: Number
    """The time of the page's latest update when the operator confirmed it."""


class Api:
    def __init__(self, socket_path: Path, board: Board) -> None:
        self._socket_path, self._board = socket_path, board
        self._pages = 0
        self._one_at_a_time = asyncio.Lock()

    async def watch(self, request: web.Request) -> web.Response:
        """A page asks for each update when it has drawn the last, so none ever queue.

        The page sent its request no later than `asked_s`. That lets it bound an update's age on its own clock.
        """
        asked_s = time.monotonic()
        after_s = (await _read(Watch, request)).after_s
        if self._pages >= MAX_PAGES:
            raise web.HTTPServiceUnavailable(text=f"More than {MAX_PAGES} pages are open on this console.")
        self._pages += 1
        try:
            await self._board.wait_for_news(after_s, NEWS_WAIT_S)
        finally:
            self._pages -= 1
        return web.json_response(self._board.news(after_s) | {"asked_s": asked_s})

    async def read_plan(self, request: web.Request) -> web.Response:
        """Loads nothing: the operator first sees whose plan it is. The file's name, maybe a patient's, is not sent."""
        source, content = "The plan file", await request.read()
        plan = validate(Plan, await asyncio.to_thread(parse_yaml, content, source), source)
        return web.json_response(plan.model_dump(mode="json"))

    async def command(self, request: web.Request) -> web.Response:
        command = await _read(Command, request)
        if command.request.root.command in ("status", "watch"):
            raise InputError("The request", "not an operator's command")
        if command.request.root.record is None:
            raise InputError("The request", "does not say which fraction it is meant for")
        async with self._one_at_a_time:
            await asyncio.to_thread(wait_until_attentive, self._socket_path)
            if abs(time.monotonic() - command.seen_s) > COMMAND_LIFE_S:
                raise web.HTTPConflict(text="Not done: this page's data was out of date. Check it and try again.")
            reply = await asyncio.to_thread(call, self._socket_path, command.request.model_dump(mode="json"))
        if "refused" in reply:
            raise web.HTTPConflict(text=f"Refused: {reply['refused']}.")
        return web.json_response(reply)


async def _read(model: type[Model], request: web.Request) -> Model:
    try:
        content = json.loads(await request.read())
    except (ValueError, RecursionError):
        raise InputError("The request", "not JSON") from None
    return validate(model, content, "The request")


@web.middleware
async def refuse_in_words(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    except web.HTTPRequestEntityTooLarge as error:
        error.text = f"The file is larger than {MAX_FILE_BYTES // 1024} KiB."
        raise
