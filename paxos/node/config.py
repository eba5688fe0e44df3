"""How a node was started."""

import ipaddress
from collections.abc import Mapping

import attrs

from paxos.consensus.membership import MEMBER_TYPES, MemberType
from paxos.errors import StartError, needs_tls
from paxos.formats.address import is_name, parse_address
from paxos.formats.versions import NEWEST
from paxos.limits import MAX_NAME_CHARS, MAX_VOTERS
from paxos.node.allowance import Allowance
from paxos.tuning import PRODUCTION, Tuning

MIN_TIME_SCALE, MAX_TIME_SCALE = 0.1, 100


@attrs.frozen
class Config:
    name: str
    address: str  # what its peers dial
    cluster: Mapping[str, str] = attrs.field(factory=dict)  # the founders' addresses, by name
    join: tuple[str, ...] = ()
    type: MemberType = "full"
    time_scale: float = 1.0
    listen: str | None = None  # if not `address`
    http: str | None = None
    probes: str | None = None
    etcd: str | None = None
    tls_dir: str | None = None
    allowance: Allowance = attrs.field(factory=Allowance)  # measured as the node starts
    # Only the simulator changes these.
    tuning: Tuning = PRODUCTION
    newest: int = NEWEST  # of the cluster versions that it supports

    @property
    def seeds(self) -> list[str]:
        """Where to ask after the cluster."""
        return [*self.join, *(at for name, at in self.cluster.items() if name != self.name)]

    @property
    def etcd_url(self) -> str:
        """Where etcd's clients are told to find it. Empty without `etcd`."""
        if self.etcd is None:
            return ""
        own = parse_address(self.etcd)
        if own.host in ("0.0.0.0", "::"):
            own = own._replace(host=parse_address(self.address).host)
        return f"{'http' if self.tls_dir is None else 'https'}://{own}"


def configure(
    *,
    name: str,
    cluster: str | None = None,
    join: str | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    type: str = "full",
    time_scale: float | str = 1.0,
    http: str | None = None,
    probes: str | None = None,
    etcd: str | None = None,
    tls_dir: str | None = None,
) -> Config:
    """Check options that are spelled as on the command line. Raises StartError."""
    _check_name(name)
    if cluster is not None and join is not None:
        raise StartError("give --cluster or --join, not both")
    listen = None if listen is None else _address("--listen", listen)
    advertise = None if advertise is None else _address("--advertise", advertise)
    if cluster is not None:
        founders = _founders(cluster)
        if name not in founders:
            raise StartError(f"--name {name} is not in --cluster, which has {', '.join(founders)}")
        address, listen = advertise or founders[name], listen or founders[name]
    elif join is None:
        raise StartError("give --cluster NAME=HOST:PORT,... or --join HOST:PORT,...")
    elif own := advertise or listen:
        founders, address = {}, own
    else:
        raise StartError("--join needs --listen or --advertise HOST:PORT, this node's address")
    seeds = () if join is None else tuple(_address("--join", each) for each in join.split(","))
    for dialled in (address, *founders.values(), *seeds):
        _check_dialled(dialled, secured=tls_dir is not None)
    if type not in MEMBER_TYPES:
        raise StartError(f"--type is one of {', '.join(MEMBER_TYPES)}, not {type!r}")
    if etcd is not None and type == "witness":
        raise StartError("a witness holds no documents, so it cannot serve --etcd")
    return Config(
        name=name,
        address=address,
        cluster=founders,
        join=seeds,
        type=type,  # type: ignore[arg-type]
        time_scale=_time_scale(time_scale),
        listen=listen,
        http=None if http is None else _address("--http", http),
        probes=None if probes is None else _address("--probes", probes),
        etcd=None if etcd is None else _address("--etcd", etcd),
        tls_dir=tls_dir,
    )


def _check_dialled(address: str, secured: bool) -> None:
    try:
        host = ipaddress.ip_address(parse_address(address).host)
    except ValueError:
        return  # a name, which need not resolve yet
    if host.is_unspecified:
        raise StartError(
            f"peers cannot dial {address}: give an address of that machine, in --cluster "
            "or --advertise"
        )
    if not (secured or host.is_loopback):
        raise needs_tls(address)


def _check_name(name: str) -> None:
    if not is_name(name):
        raise StartError(
            f"{name!r} is not a node name: use up to {MAX_NAME_CHARS} letters, digits, "
            "dots, hyphens and underscores"
        )


def _address(option: str, text: str) -> str:
    try:
        return str(parse_address(text))
    except ValueError as error:
        raise StartError(f"{option}: {error}") from None


def _founders(cluster: str) -> dict[str, str]:
    founders: dict[str, str] = {}
    for entry in cluster.split(","):
        name, equals, text = entry.strip().partition("=")
        if not equals:
            raise StartError(f"--cluster: write each node as NAME=HOST:PORT, not {entry!r}")
        _check_name(name)
        address = _address("--cluster", text)
        if name in founders or address in founders.values():
            raise StartError(f"--cluster has {name if name in founders else address} twice")
        founders[name] = address
    if len(founders) > MAX_VOTERS:
        raise StartError(
            f"--cluster has {len(founders)} nodes, and the limit is {MAX_VOTERS}; "
            "add the rest with --join and --type read-only"
        )
    return founders


def _time_scale(given: float | str) -> float:
    try:
        if MIN_TIME_SCALE <= float(given) <= MAX_TIME_SCALE:
            return float(given)
    except ValueError:
        pass
    raise StartError(
        f"--time-scale is a number from {MIN_TIME_SCALE} to {MAX_TIME_SCALE}, not {given!r}"
    )
