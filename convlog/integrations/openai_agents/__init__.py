"""The OpenAI Agents SDK: history, memory, summaries, tool and approval logging, and recording."""

from convlog.integrations._shared import extra

with extra("openai-agents"):
    from convlog.integrations.openai_agents.session import ConvlogSession

__all__ = ["ConvlogSession"]
