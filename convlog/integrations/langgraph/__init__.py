"""convlog as LangGraph's checkpointer. See docs/guides/langgraph.md."""

from convlog.integrations._shared import extra

with extra("langgraph"):
    from convlog.integrations.langgraph.saver import ConvlogSaver

__all__ = ["ConvlogSaver"]
