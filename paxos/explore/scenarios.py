"""The scenarios. Each is small enough to finish, and so has to choose what it leaves out."""

from paxos.explore.scenario import Scenario

_ELECTION = "a stand, a sync, b Prepare, b sync, a Promise, drop Prepare, b Heartbeat"
_A_LEADS = f"{_ELECTION}, c Heartbeat"
_C_HOLDS = f"{_A_LEADS}, c ask, b LeaseRequest, c Grant, drop"  # By its own grant and b's.
_RIVALS = "slot 1 applied, rival values, value recovered"
_READS = "slot 1 applied, local read, blocked read"
_WAITS = f"{_READS}, holder invalidated, holder waited out"
# Losing these keeps the larger scenarios small. The others deliver them.
_HINTS = "Nack Heartbeat"

THE_LOG = [
    Scenario("duel", f"{_RIVALS}, slot 2 applied", stand="ab", propose="ab", cut="ab"),
    Scenario(
        "third-ballot",
        _RIVALS,
        f"{_A_LEADS}, a propose, a sync, b stand, b sync, c Prepare, c sync, b Promise, "
        "a Prepare, drop, b propose",
        stand="a",
    ),
    Scenario(
        "late-accept",
        _RIVALS,
        f"{_A_LEADS}, a propose, a crash, b stand, b sync, a Prepare, a sync, b Promise, "
        "drop Prepare, b propose",
        stand="a",
        lost=_HINTS,
    ),
    Scenario(
        "two-slots",
        f"{_RIVALS}, slot 2 applied, hole filled, slot fetched",
        f"{_A_LEADS}, a propose, a propose",
        stand="c",
        cut="ac",
        lost=_HINTS,
    ),
    Scenario(
        "voter-crash",
        f"{_RIVALS}, record lost",
        _A_LEADS,
        stand="c",
        propose="ac",
        crash="b",
        cut="ac",
    ),
    Scenario(
        "leader-crash",
        "rival values, value recovered, record lost",
        stand="aa",
        propose="aa",
        crash="a",
        lost=f"{_HINTS} Accepted",
    ),
]

LEASES = [
    Scenario("lease", f"{_READS}, confirmed read", _A_LEADS, propose="a", ask="c", readers="c"),
    Scenario("two-writes", f"{_READS}, slot 2 applied", _C_HOLDS, propose="aa", readers="c"),
    Scenario(
        "late-grant",
        "local read, confirmed read, holder waited out, record lost",
        f"{_A_LEADS}, c ask, b LeaseRequest",
        propose="a",
        ask="c",
        crash="c",
        readers="c",
        waits=2,
        cut="ac",
    ),
    Scenario(
        "grantor-crash",
        f"{_WAITS}, grants waited out, record lost",
        _C_HOLDS,
        propose="a",
        crash="b",
        readers="c",
        waits=2,
    ),
    Scenario(
        "holder-crash",
        f"{_READS}, holder invalidated, record lost",
        f"{_ELECTION}, c ask, a LeaseRequest, drop Grant, drop LeaseRequest, a propose, a sync, "
        "drop c Accept",
        ask="c",
        crash="c",
        readers="c",
        waits=1,
    ),
    Scenario(
        "new-leader",
        f"{_READS}, value recovered",
        f"{_C_HOLDS}, a propose",
        stand="b",
        readers="c",
    ),
    Scenario(
        "together",
        f"{_WAITS}, value recovered, grants waited out, record lost",
        f"{_C_HOLDS}, a propose",
        stand="b",
        crash="b",
        readers="c",
        waits=1,
        cut="ac",
        lost=_HINTS,
    ),
]

SLOW = [
    Scenario("open-duel", _RIVALS, stand="ab", propose="ab", lost=_HINTS),
    Scenario(
        "open-together",
        f"{_WAITS}, value recovered, grants waited out, record lost",
        f"{_C_HOLDS}, a propose",
        stand="b",
        crash="a",
        readers="c",
        waits=1,
        lost=_HINTS,
    ),
]

DEFAULT = [*THE_LOG, *LEASES]
SCENARIOS = {each.name: each for each in [*DEFAULT, *SLOW]}
