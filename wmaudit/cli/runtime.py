"""`wmaudit install-web`: set up what VisualWebArena runs on."""


def install_web() -> None:
    """Create VisualWebArena's runtime, in a virtual environment of its own. Repeating it is harmless."""
    from wmaudit.envs.visualwebarena import runtime

    runtime.install()
    print(runtime.folder())
