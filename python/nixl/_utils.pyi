from sluice._utils import *  # noqa: F403
