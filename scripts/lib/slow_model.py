"""A model that takes its first argument's seconds to answer. It prints its address, and ends with standard input.

It runs in a process of its own, so that it does not wait for a benchmark's interpreter lock, and imports no SDK.
"""

import asyncio
import json
import re
import sys
from contextlib import closing, suppress

_MESSAGE = {"role": "assistant", "content": "Your booking is confirmed. " * 24}
_USAGE = {"prompt_tokens": 450, "completion_tokens": 160, "total_tokens": 610}
_BODY = json.dumps({"choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}], "usage": _USAGE}).encode()
_RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(_BODY), _BODY)


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
        while length := re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n")):
            await reader.readexactly(int(length[1]))
            await asyncio.sleep(float(sys.argv[1]))
            writer.write(_RESPONSE)


async def _serve() -> None:
    server = await asyncio.start_server(_answer, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve())
