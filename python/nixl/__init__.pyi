from sluice import *  # noqa: F403
