"""A moment in a cluster's past, as an operator names it: a revision, or a date."""

from datetime import UTC, datetime, timedelta

from paxos.errors import InvalidRequest

Moment = int | datetime

_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)


def parse_moment(text: str) -> Moment:
    try:
        return checked(
            int(text) if text.isascii() and text.isdigit() else datetime.fromisoformat(text)
        )
    except ValueError:
        raise InvalidRequest(
            f"{text!r} is neither a revision nor a date such as 2027-01-04T16:30:00Z"
        ) from None


def checked(moment: Moment) -> Moment:
    """A date with no zone would be another moment on a founder that lies elsewhere."""
    if isinstance(moment, datetime):
        if moment.utcoffset() is None:
            text = moment.isoformat()
            raise InvalidRequest(
                f"the date needs a time zone: {text}Z for UTC, or an offset as in {text}+01:00"
            )
    elif type(moment) is not int or moment < 0:
        raise InvalidRequest(f"a moment is a revision or a datetime, not {moment!r}")
    return moment


def is_later(date: float, moment: datetime) -> bool:
    """In whole milliseconds, as dates are shown. So a document is there at its own `saved_at`."""
    return int(date * 1000) > (moment - _EPOCH) // _MILLISECOND


def in_utc(date: float) -> str:
    """In a form that `parse_moment` reads."""
    text = (_EPOCH + int(date * 1000) * _MILLISECOND).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def describe(revision: int, date: float) -> str:
    return f"revision {revision} ({in_utc(date)})" if date else f"revision {revision}"


def name_of(moment: Moment) -> str:
    return f"revision {moment}" if isinstance(moment, int) else moment.isoformat()
