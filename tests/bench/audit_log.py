"""The webhook's calls, as the API server recorded them."""

import json
from datetime import datetime
from typing import NamedTuple

from tests.harness.installation import HOME, NAME

_USER = f'"username":"system:serviceaccount:{HOME}:{NAME}"'.encode()


class Call(NamedTuple):
    verb: str
    resource: str
    received: float
    uri: str


class AuditLog:
    """Reads on from the present end, since the whole log holds every object that the benchmark made."""

    def __init__(self, control_plane):
        self._path = control_plane.directory / "audit.log"
        self._start = self._path.stat().st_size

    def calls(self):
        with self._path.open("rb") as log:
            log.seek(self._start)
            *lines, _unfinished = log.read().split(b"\n")
        events = [json.loads(line) for line in lines if _USER in line and line.startswith(b'{"kind":"Event"')]
        # A watch is logged when it starts, and again when it ends.
        return [_call(each) for each in events if (each["verb"], each["stage"]) != ("watch", "ResponseComplete")]

    def times(self, verb, resource, in_uri=""):
        return [x.received for x in self.calls() if (x.verb, x.resource) == (verb, resource) and in_uri in x.uri]


def _call(event):
    received = datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()
    return Call(event["verb"], event.get("objectRef", {}).get("resource", ""), received, event["requestURI"])
