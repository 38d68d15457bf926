"""How any step hands a query back to the host, DataFusion."""


class Declined(Exception):
    """The plan holds something whose meaning is in doubt, so the host runs it."""
