"""A database on disk or on the S3 server, and a look at its files."""

import os
from datetime import timedelta

import pyarrow as pa
from pyarrow import fs

import tarsia

ROWS = 4000
SEGMENTS = 4


def rows(start, end):
    ids = range(start, end)
    return pa.table(
        {"id": ids, "v": [2 * id for id in ids], "s": [f"row {id}" for id in ids]}
    )


class Place:
    def __init__(self, location, options, files, root):
        self.location, self.options = location, options
        self.db = tarsia.connect(location, options)
        self._files, self._root = files, root

    @classmethod
    def on_disk(cls, path):
        return cls(str(path), {}, fs.LocalFileSystem(), str(path))

    @classmethod
    def on_s3(cls, prefix):
        """Always static keys and a loopback endpoint: without them, clients ask the network."""
        port, key, secret = (
            os.environ[f"TARSIA_TEST_S3_{name}"] for name in ("PORT", "KEY", "SECRET")
        )
        endpoint, region = f"http://127.0.0.1:{port}", "us-east-1"
        options = {
            "aws_endpoint": endpoint,
            "aws_access_key_id": key,
            "aws_secret_access_key": secret,
            "aws_region": region,
            "aws_allow_http": "true",
        }
        files = fs.S3FileSystem(
            access_key=key, secret_key=secret, region=region, endpoint_override=endpoint
        )
        return cls(f"s3://tests/{prefix}", options, files, f"tests/{prefix}")

    def filled(self):
        """The table `t`, with `ROWS` rows in `SEGMENTS` segments."""
        table, step = self.db.create_table("t", rows(0, 1).schema), ROWS // SEGMENTS
        for start in range(0, ROWS, step):
            table.append(rows(start, start + step))
        return table

    def contents(self, table="t"):
        return self.db.table(table).to_arrow().sort_by("id")

    def stored(self, folder):
        """The size and time of each file in a folder of `t`, whether or not a version names it."""
        found = self._files.get_file_info(
            fs.FileSelector(f"{self._root}/t/{folder}", allow_not_found=True)
        )
        return {f"{folder}/{file.base_name}": (file.size, file.mtime) for file in found}

    def strays(self):
        """The data files that the latest version does not need."""
        needed = self.db.table("t").files()["path"].to_pylist()
        return {*self.stored("base"), *self.stored("layers")} - set(needed)

    def assert_vacuum_clears_strays(self):
        table, before = self.db.table("t"), self.contents()
        assert self.strays()
        table.vacuum(timedelta(0))
        assert not self.strays()
        assert table.verify()
        assert self.contents() == before
