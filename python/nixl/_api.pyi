from sluice._api import *  # noqa: F403
