"""Reader of rosbag2's sqlite3 files."""

import sqlite3
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import override

import numpy as np

from kv_gesture_ros.recordings.storage.base import Channel, StorageReader
from kv_gesture_ros.recordings.storage.row_block import Row, RowBlock

MAX_ROW_ID = 2**40
# A row's time within its window, its size and its channel id share one 63-bit integer.
WINDOW_NS, SIZE_BITS, CHANNEL_BITS = 2**31, 21, 11


class SqliteReader(StorageReader):
    """Reads by the timestamp index or, if the file is corrupt, by row id."""

    _is_intact = True

    @override
    def read_index(self, path: Path) -> None:
        with closing(_open_database(path)) as database:
            # The columns differ between schema versions.
            cursor = database.execute("SELECT * FROM topics")
            topics = [dict(sqlite3.Row(cursor, row)) for row in cursor]
            try:
                rows = database.execute("SELECT DISTINCT topic_id FROM messages")
                channel_ids = {channel_id for (channel_id,) in rows}
                first, last = (
                    database.execute(f"SELECT {function}(timestamp) FROM messages").fetchone()[0]
                    for function in ("min", "max")
                )
                self._is_intact = not _is_truncated(path)
                self.time_range = (first, last) if channel_ids else None
            except sqlite3.DatabaseError:
                self._is_intact = False
            if not self._is_intact:
                self.time_range = None
                channel_ids = self._index_rows(self._scan_rows(database))
                self.record_error(ValueError("database disk image is malformed"))
        self.channels = {
            topic["id"]: Channel(
                topic["name"],
                topic["type"],
                topic["serialization_format"],
                topic.get("offered_qos_profiles") or "",
            )
            for topic in topics
            if topic["id"] in channel_ids
        }

    @override
    def iterate_blocks(
        self, path: Path, channel_ids: Collection[int], block_size: int
    ) -> Iterator[Iterable[Row]]:
        query = (
            "SELECT timestamp, topic_id, data FROM messages WHERE timestamp >= ? "
            f"AND topic_id IN ({','.join('?' * len(channel_ids))}) ORDER BY timestamp"
        )
        with closing(_open_database(path)) as database:
            if not self._is_intact:
                yield from ([row] for row in self._scan_rows(database) if row[1] in channel_ids)
                return
            start = self.time_range[0] if self.time_range else None
            if block_size > 1 and max(channel_ids) < 1 << CHANNEL_BITS:
                start = yield from _read_windows(database, channel_ids, start)
            if start is not None:
                yield from self._skip_corrupt_ranges(
                    lambda time: database.execute(query, (time, *channel_ids)),
                    (sqlite3.DatabaseError,),
                    block_size,
                    start,
                )

    def _scan_rows(self, database: sqlite3.Connection) -> Iterator[Row]:
        """Read by row id, skipping exponentially more rows while errors persist."""
        query = "SELECT id, timestamp, topic_id, data FROM messages WHERE id > ? ORDER BY id"
        last_id, skip = 0, 0
        while skip < MAX_ROW_ID:
            try:
                for row_id, time, channel_id, data in database.execute(query, (last_id + skip,)):
                    if row_id > last_id and isinstance(time, int) and isinstance(data, bytes):
                        last_id, skip = row_id, 0
                        yield time, channel_id, data
                return
            except sqlite3.DatabaseError as error:
                self.record_error(error)
                skip = 2 * skip + 1


def _read_windows(
    database: sqlite3.Connection, channel_ids: Collection[int], start: int | None
) -> Generator[RowBlock, None, int | None]:
    """Let SQLite concatenate the rows of each time window, which halves the time of reading.

    Returns:
        None at the end, or the time from which rows must be read singly: the file is corrupt, has
        no timestamp index, or has a message that is too large.
    """
    source = "FROM messages INDEXED BY timestamp_idx WHERE timestamp >= :start"
    # `IN` would look each row up in a temporary table. `+` keeps SQLite from rewriting it as one.
    is_selected = " OR ".join(f"+topic_id = {channel_id}" for channel_id in channel_ids)
    query = (
        "SELECT CAST(group_concat(data, '') AS BLOB), group_concat("
        f"((timestamp - :start) << {SIZE_BITS} | length(data)) << {CHANNEL_BITS} | topic_id) "
        f"{source} AND timestamp < :end AND ({is_selected})"
    )
    while start is not None:
        try:
            window = {"start": start, "end": start + WINDOW_NS}
            content, text = database.execute(query, window).fetchone()
            (next_start,) = database.execute(
                f"SELECT min(timestamp) {source}", {"start": window["end"]}
            ).fetchone()
        except (sqlite3.DatabaseError, OverflowError):
            break
        codes, channels = divmod(np.fromstring(text or "", np.int64, sep=","), 1 << CHANNEL_BITS)
        offsets, sizes = divmod(codes, 1 << SIZE_BITS)
        if sizes.sum() != len(content or b"") or (offsets[1:] < offsets[:-1]).any():
            break
        yield RowBlock(start + offsets, channels, sizes.cumsum() - sizes, sizes, content or b"")
        start = next_start
    return start


def _open_database(path: Path) -> sqlite3.Connection:
    # A generator that holds the connection can be finalized on any thread.
    uri = f"{path.absolute().as_uri()}?immutable=1"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    database.execute("PRAGMA writable_schema = ON")  # accepts a truncated file
    return database


def _is_truncated(path: Path) -> bool:
    """Compare the file size with the page size and page count in the database header."""
    with path.open("rb") as file:
        header = file.read(32)
    page_size = int.from_bytes(header[16:18])
    return path.stat().st_size < int.from_bytes(header[28:]) * (
        65536 if page_size == 1 else page_size
    )
