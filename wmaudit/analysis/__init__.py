"""Why the agent changed: behaviour, reasoning and probes."""
