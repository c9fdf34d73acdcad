from sluice._bindings import *  # noqa: F403
