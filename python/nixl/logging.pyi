from sluice.logging import *  # noqa: F403
