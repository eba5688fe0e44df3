from attrs import define


@define
class Moment:
    """What the store's parts know of the batch being applied, or else of the last one."""

    now: float = 0.0  # The cluster's time.
    date_ms: int = 0
    epoch_ms: int = 0  # The date at which the cluster's time would have begun.
    version: int = 1  # The cluster's. At 1, every row must be written as 0.1.0 wrote it.
