"""An S3 bucket as a `Store`. obstore takes the endpoint and credentials from AWS_* variables."""

import contextlib
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice

from obstore import exceptions
from obstore.store import S3Store

from paxos.archive.store import StoreError, StoreRefusal

_PAGE = 1000  # names, which is S3's own limit for a listing and for a deletion
_REFUSALS = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError, FileNotFoundError)


class BucketStore:
    def __init__(self, bucket: str, prefix: str) -> None:
        with _errors(StoreRefusal):
            self._bucket = S3Store(
                bucket,
                prefix=prefix or None,
                # Plain HTTP is used only for an endpoint that the operator spelled so.
                client_options={"allow_http": True, "timeout": timedelta(seconds=60)},
                # An archiver tries again by itself, and says meanwhile what is wrong.
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
            )

    def prepare(self) -> None:
        """The bucket is the operator's to make."""

    def get(self, name: str) -> bytes | None:
        with _errors(), contextlib.suppress(FileNotFoundError):
            return self._bucket.get(name).bytes().to_bytes()
        return None

    def put(self, name: str, data: bytes, replace: bool = True) -> None:
        # In one request, since the parts of an upload that was killed would be kept unseen.
        with _errors(), contextlib.suppress(exceptions.AlreadyExistsError):
            self._bucket.put(
                name, data, mode="overwrite" if replace else "create", use_multipart=False
            )

    def names(self, kind: str, after: str = "") -> Iterator[str]:
        with _errors():
            for page in self._bucket.list(kind, offset=after or None, chunk_size=_PAGE):
                yield from (each["path"] for each in page)

    def delete(self, names: Iterable[str]) -> None:
        names = iter(names)
        while page := list(islice(names, _PAGE)):
            with _errors():
                self._bucket.delete(page)


@contextlib.contextmanager
def _errors(kind: type[StoreError] = StoreError) -> Iterator[None]:
    try:
        yield
    except (exceptions.BaseError, OSError, ValueError) as error:
        text = " ".join(str(error).partition("\n\nDebug source")[0].split())
        refused = isinstance(error, _REFUSALS) or "NoSuchBucket" in text
        raise (StoreRefusal if refused else kind)(text) from error
