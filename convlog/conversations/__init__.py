"""A fork family as one conversation: listing, alternatives and switching, and finding sessions by date."""
