"""The same work on convlog and on five other stores, in one run. docs/background/peers.md gives the method."""
