"""Each command's module and summary. Its function's docstring, if it has one, is the rest of its help."""

TOPICS = {
    "Start": {
        "demo": ("demo", "Take a short tour, on a temporary store."),
        "chat": ("chat", "Talk to a model, with every call on record."),
    },
    "Read": {
        "sessions": ("reading", "List sessions, newest activity first."),
        "users": ("conversations", "List users, also those who have no session."),
        "show": ("reading", "Show a session, now or in its past."),
        "search": ("search", "Find messages, best first."),
        "memory": ("reading", "Show a user's facts, and where each came from."),
        "audit": ("reading", "Show who did what and when, with tool calls."),
        "usage": ("usage", "Show tokens and cost by day, model or user."),
        "feedback": ("usage", "List feedback, or give it on a message."),
    },
    "Conversations": {
        "conversations": ("conversations", "List conversations: one row for each family of forks."),
        "alternatives": ("conversations", "Show what stands in a message's place in each branch."),
        "switch": ("conversations", "Make a branch its conversation's current one."),
        "label": ("conversations", "Rename or archive a session, or its whole conversation."),
        "delete": ("conversations", "Delete a session, or its whole conversation."),
    },
    "Fork and replay": {
        "fork": ("forks", "Branch a session, and print the fork's id."),
        "tree": ("forks", "Show a session's whole family of forks."),
        "diff": ("forks", "Show where two transcripts part ways."),
        "replay": ("replay", "Show what the model was told, and what it said."),
        "rerun": ("replay", "Send a recorded call to another model, and show both answers."),
        "fixture": ("replay", "Write a session's recorded calls to a file for tests."),
        "experiment": ("experimenting", "Send many recorded calls again with a change, and check them."),
        "experiments": ("experimenting", "List the experiments, or show one's report."),
    },
    "Import and export": {
        "import": ("importing", "Import conversations from other systems."),
        "export": ("exporting", "Export transcripts, a table, everything about a user, or evidence."),
        "copy": ("importing", "Copy a whole tenant into a store that lacks it."),
    },
    "Approvals": {
        "approvals": ("approving", "List the tool runs that wait for approval."),
        "approve": ("approving", "Allow a tool to run once."),
        "deny": ("approving", "Refuse to let a tool run."),
    },
    "Proof": {
        "verify": ("proof", "Check that nothing in the tenant's log was changed."),
        "checkpoint": ("proof", "Sign all of the tenant's events so far."),
        "verify-evidence": ("proof", "Check a file of evidence, with no database or secret."),
        "signing-key": ("proof", "Make a key that signs checkpoints and evidence."),
    },
    "Privacy": {
        "erase": ("erasure", "Erase a user, a session with its forks, or a tenant, for good."),
        "expire": ("erasure", "Erase what was deleted, or has been inactive for too long."),
        "redact": ("erasure", "Mask a piece of text in all of a user's sessions, for good."),
        "scan": ("erasure", "Find stored cards, keys and other secrets, or redact them."),
        "receipt": ("erasure", "Print receipts for all removals, holds and revocations."),
        "reapply": ("erasure", "After restoring a backup, do again what these receipts cover."),
        "hold": ("holds", "Block the erasure, redaction and expiry of a user or a session."),
        "release": ("holds", "Lift a hold."),
        "holds": ("holds", "List the holds that stand."),
        "actions": ("holds", "List the holds, erasures, redactions, exports and key changes."),
    },
    "Projections": {
        "projections": ("projections", "Show each projection's version, lag and error."),
        "follow": ("projections", "Keep tables stored and current, as plain SQL tables."),
        "rebuild": ("projections", "Derive a projection again from the events."),
        "drop": ("projections", "Stop storing a table. The log is untouched."),
    },
    "Server": {
        "serve": ("serving", "Run the inspector and the HTTP API, and print their address."),
        "proxy": ("proxying", "Record programs in any language, as a proxy for their providers."),
        "grant": ("serving", "Make a token for the server, and print it once."),
        "tokens": ("serving", "List the tenant's tokens."),
        "revoke": ("serving", "Revoke a token, at once and on every server."),
    },
    "Upkeep": {
        "migrate": ("upkeep", "Create or upgrade a store, as its owner."),
        "distribute": ("upkeep", "Shard a store by tenant, on a Citus cluster."),
        "tenants": ("upkeep", "List the store's tenants."),
        "keygen": ("upkeep", "Print a new key for CONVLOG_KEY."),
        "change-key": ("upkeep", "Give the whole store its first key, or a new one."),
    },
}

COMMANDS = {name: entry for commands in TOPICS.values() for name, entry in commands.items()}
