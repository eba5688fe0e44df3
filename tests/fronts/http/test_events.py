"""Whatever the pages, a watch resumes from any id with no gap and no repeat."""

import json
from random import Random

import pytest

from paxos import InvalidRequest
from paxos.fronts.http.events import Events, parse_id

LAST = 6


def follow(events, log, random):
    """Yields each id, with its record if it has one, from a store that cuts pages anywhere."""
    text = events.position()
    while (place := events.place) != LAST:
        done = place[1] if isinstance(place, list) else sum(each[0] <= place for each in log)
        page = log[done : (end := min(len(log), done + random.randint(1, 5)))]
        whole = log[end][0] - 1 if end < len(log) else LAST
        cut = page[-1][0] > whole or (end < len(log) and random.random() < 0.3)
        wanted = [(revision, b'{"key": %d}' % key) for revision, key, wants in page if wants]
        revisions, records = ([each[n] for each in wanted] for n in (0, 1))
        text += events.page([whole, end] if cut else whole, revisions, records)
    for event in text.decode().split("\n\n"):
        fields = dict(line.split(": ", 1) for line in event.splitlines() if line != ":")
        if fields:
            yield fields["id"], json.loads(fields.get("data", "null"))


@pytest.mark.parametrize("seed", range(40))
def test_every_id_resumes_exactly(seed):
    random = Random(seed)
    revisions = [n for n in range(1, LAST + 1) for _ in range(random.choice([1, 2, 12]))]
    # Each change has a revision and a key, and is wanted by the watcher or not.
    log = [(revision, key, random.random() < 0.6) for key, revision in enumerate(revisions)]
    ends = {revision: key for revision, key, wants in log if wants}.values()
    expected = [{"key": key, "ends_revision": key in ends} for _, key, wants in log if wants]

    def check(event_id, expected, depth):
        sent = list(follow(Events(*parse_id(event_id)), log, random))
        assert [record for _, record in sent if record] == expected
        for n in random.sample(range(len(sent)), min(len(sent), 8) if depth else 0):
            check(sent[n][0], [record for _, record in sent[n + 1 :] if record], depth - 1)

    check("0", expected, 2)


@pytest.mark.parametrize("text", ["", "x", "1.", "1.x", "1.1.", "1.1.é", "1.1.AQ", "1.1.3f____8"])
def test_what_is_not_an_id_is_refused(text):
    with pytest.raises(InvalidRequest):
        parse_id(text)
