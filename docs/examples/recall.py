"""Earlier messages are recalled by their meaning into a new session.

Set CONVLOG_EMBEDDING_* as in docs/guides/search.md.
"""

import asyncio

from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient

import convlog
from convlog.integrations.agent_framework import attach, session_for


async def main():
    async with convlog.aio.open() as log:
        agent = attach(Agent(OpenAIChatClient("gpt-4o-mini")), log, recall="meaning")
        for user, message in [
            ("alice", "My puppy chewed the saddle"),
            ("alice", "The invoice goes to my office"),
            ("alice", "I ride to work on Tuesdays"),
            ("bob", "My dog ruined a tyre"),
        ]:
            await agent.run(message, session=session_for(user=user))
        await log.catch_up("meaning")  # in production: convlog follow meaning

        print((await agent.run("What did my pet damage?", session=session_for(user="alice"))).text)


asyncio.run(main())
