"""NIXL's API, provided by Sluice."""

from sluice._aliases import adopt as _adopt

_adopt(__name__)
