"""Every interval in the protocol, under one scale."""

from functools import cached_property

from attrs import field, frozen, validators

# Local reads assume that no clock runs more than this much faster than another.
DRIFT_MARGIN = 0.05


@frozen
class Timing:
    scale: float = field(default=1.0, validator=validators.gt(0))

    @cached_property
    def heartbeat_s(self) -> float:
        return 0.05 * self.scale

    @cached_property
    def election_s(self) -> float:
        """The shortest election time-out. The longest is twice this."""
        return 0.15 * self.scale

    @cached_property
    def lease_s(self) -> float:
        return 0.2 * self.scale

    @cached_property
    def invalidate_s(self) -> float:
        """How long a chosen slot waits for a holder's Accepted before Invalidate is sent."""
        return 0.005 * self.scale

    @cached_property
    def patience_s(self) -> float:
        """How long a node goes without a majority before it takes itself to be cut off."""
        return 0.6 * self.scale
