"""A stand-in for Kaggle's competitions, by GET as dsfetch asks, and by POST as its client does."""

import json
import re
import time
from urllib.parse import quote, unquote

from support.files import zip_bytes
from support.hubs import Hubs, _base64_md5, _has_token, _json

ZIPPED_FROM = 10_000  # bytes
_METHODS = {
    "GetCompetition": "get",
    "ListDataFiles": "data/list",
    "DownloadDataFile": "data/download",
    "DownloadDataFiles": "data/download-all",
}


class Competitions(Hubs):
    """Fill `competitions` with each one's files."""

    def __init__(self, **faults):
        self.competitions, self.rules_are_accepted, self._stored_by_path = {}, True, {}
        super().__init__(**faults)

    def _kaggle(self, handler):
        if handler.command == "POST":
            asked = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
            action = _METHODS[handler.route.rpartition("/")[2]]
            name, file = asked["competitionName"], asked.get("fileName")
        elif found := re.fullmatch(
            r"/api/v1/competitions/(get|data/[\w-]+)/([^/]+)(?:/([^/]+))?", handler.route
        ):
            asked, (action, name, file) = handler.query, map(unquote, found.groups(""))
        else:
            return handler.reply(404)
        if not _has_token(handler):
            return _json(handler, {"code": 401, "message": "Unauthenticated"}, 401)
        if (files := self.competitions.get(name)) is None:
            return _json(handler, {"code": 404, "message": "Not found"}, 404)
        if action == "get":
            return _json(handler, {"title": "A contest", "userHasEntered": self.rules_are_accepted})
        if action == "data/list":
            start = int(asked.get("pageToken", "at+0")[3:])
            stop = start + min(int(asked.get("pageSize", 20)), 200, self.page_size)
            items = [{"name": one, "totalBytes": len(data)} for one, data in files.items()]
            more = {"nextPageToken": f"at+{stop}"} if stop < len(items) else {}
            return _json(handler, {"files": items[start:stop]} | more)
        if not self.rules_are_accepted:
            return _json(handler, {"code": 403, "message": "You must accept its rules."}, 403)
        if action == "data/download-all":
            return self._to_storage(handler, f"{name}/archive.zip", zip_bytes(files))
        if len(data := files[file]) >= ZIPPED_FROM and not file.endswith(".zip"):
            file, data = f"{file}.zip", zip_bytes({file.rpartition("/")[2]: data})
        return self._to_storage(handler, f"{name}/{file}", data)

    def _to_storage(self, handler, name, data):
        self._stored_by_path.setdefault(path := f"/blob/{quote(name)}", data)  # a zip has the time
        link = f"https://storage.example{path}?Expires={time.time() + 60}&Signature=s1gn3d"
        return handler.reply(302, b"", {"Location": link})

    def _storage(self, handler):
        assert not handler.headers["Authorization"], "a token followed a redirect"
        data = self._stored_by_path[handler.route]
        handler.extra = {"x-goog-hash": f"crc32c=AAAAAA==, md5={_base64_md5(data)}"}
        return self._send(handler, data)
