"""Letting a client finish its upload after an early refusal, so that it gets to read the refusal."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SILENCE_SECONDS = 2
_TIMED_OUT = 408


@dataclass(frozen=True)
class Lingering:
    """A socket that is closed with bytes unread resets the connection. One that stays open is emptied by uvicorn."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["http_version"] != "1.0" and "close" not in Headers(scope=scope).get("connection", "").lower():
            return await self.app(scope, receive, send)
        more_to_come = True

        async def receive_noting_the_end() -> Message:
            nonlocal more_to_come
            message = await receive()
            more_to_come = message.get("more_body", False)
            return message

        async def send_without_closing(message: Message) -> None:
            nonlocal more_to_come
            more_to_come &= message.get("status") != _TIMED_OUT
            await send({**message, "more_body": True} if "body" in message else message)

        await self.app(scope, receive_noting_the_end, send_without_closing)
        with suppress(asyncio.TimeoutError):
            while more_to_come:
                await asyncio.wait_for(receive_noting_the_end(), _SILENCE_SECONDS)
        return await send({"type": "http.response.body"})
