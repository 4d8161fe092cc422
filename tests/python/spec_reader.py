"""A reader of local tables that follows format-spec.md, and shares no code with Tarsia.

It is slow on purpose: it replays the log, checks whole files, and lets pyarrow decode them.
It does not recover from a damaged hint or checkpoint, or read intervals, which pyarrow lacks.
"""

import base64
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Json = Any
BLOCK = 8 * 1024
UNITS = {"second": "s", "millisecond": "ms", "microsecond": "us", "nanosecond": "ns"}


class Damaged(Exception):
    pass


def check(data: bytes, crc: int, path: Path) -> None:
    if zlib.crc32(data) != crc:
        raise Damaged(path)


def table_folder(database: Path, name: str) -> Path:
    return database / "".join(
        c if c.isalnum() or c in "_-" else "".join(f"%{b:02X}" for b in c.encode())
        for c in name.lower()
    )


# The log


def log_lines(path: Path) -> list[Json]:
    """Gives the envelope's body, and then any further lines."""
    data = path.read_bytes()
    if data[:18] != b'{"crc":"%08x",' % zlib.crc32(data[18:]):
        raise Damaged(path)
    envelope, *more = map(json.loads, data.split(b"\n"))
    if envelope["format"] != 1 or envelope["reader_features"]:
        raise NotImplementedError(path)
    return [envelope["body"], *more]


def log_body(path: Path) -> Json:
    return log_lines(path)[0]


def from_base64(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4))


def from_runs(runs: Json) -> list[int]:
    return [first + i for first, count in runs for i in range(count)]


def fields_of(definition: Json) -> list[Json]:
    schema = definition["schema"]
    names, entries = (
        Cursor(schema["names"].encode()),
        Cursor(from_base64(schema["entries"])),
    )
    return [
        {
            "id": number,
            "name": names.take(entries.varint()).decode(),
            **schema["kinds"][entries.varint()],
        }
        for number in from_runs(schema["ids"])
    ]


def open_version(folder: Path, version: int | None = None) -> Json:
    """Gives a checkpoint's `state`, with the version's `fields` and `segments`."""
    log = folder / "_log"
    if version is None:
        start = log_body(log / "latest.json")["checkpoint"]
    else:
        oldest = open_version(folder)["oldest"]
        record = log_body(log / f"{version}.json").get("commit")
        start = max(record["checkpoint"], oldest) if version > oldest else version
    state: Json = {"version": -1, "oldest": 0, "tags": {}}
    if start:
        head, *shelves = log_lines(log / f"{start}.checkpoint.jsonl")
        state = head["state"]
        state["fields"] = fields_of(state["definition"])
        state["segments"] = [segment for shelf in shelves for segment in shelf]
    while state["version"] != version:
        path = log / f"{state['version'] + 1}.json"
        if not path.exists():
            break
        apply_record(state, log_body(path)["commit"])
    return state


def apply_record(state: Json, record: Json) -> None:
    state["version"] = record["version"]
    for action in record["actions"]:
        [(kind, value)] = [(action, None)] if action == "drop" else action.items()
        apply_action(state, kind, value)
    for fold in record.get("folds", []):
        stack = stack_of(with_id(state["segments"], fold["segment"]), fold["field"])
        old = fold["replaces"]
        at = next(i for i in range(len(stack)) if stack[i : i + len(old)] == old)
        stack[at : at + len(old)] = [fold["with"]]


def apply_action(state: Json, kind: str, value: Json) -> None:
    schema: Json = state.get("fields")
    segments = state.get("segments")
    match kind:
        case "create":
            state.update(fields=fields_of(value["definition"]), segments=[])
        case "drop":
            state.update(fields=None, segments=[], tags={})
        case "restore":
            state.update(
                fields=fields_of(value["definition"]), segments=value["segments"]
            )
        case "add_fields":
            schema.extend(value)
        case "drop_field":
            schema.remove(with_id(schema, value))
        case "rename_field" | "widen_field":
            with_id(schema, value["id"]).update(value)
        case "add_segment":
            segments.append(value)
        case "add_layers":
            for field, layer in value["layers"]:
                stack = stack_of(with_id(segments, value["segment"]), field)
                if "patch" not in layer:
                    stack.clear()
                stack.append(layer)
        case "delete" if value["deletes"] is None:
            segments.remove(with_id(segments, value["segment"]))
        case "delete":
            with_id(segments, value["segment"])["deletes"] = value["deletes"]
        case "rewrite":
            kept = [s for s in segments if s["id"] not in value["from"]]
            state["segments"] = kept + value["into"]
        case "tag":
            state["tags"][value["name"]] = value["version"]
        case "drop_tag":
            del state["tags"][value]
        case "expire":
            state["oldest"] = value
        case "generate" | "track" | "set_properties":
            pass
        case _:
            raise NotImplementedError(kind)


def with_id(items: list[Json], wanted: int) -> Json:
    return next(item for item in items if item["id"] == wanted)


def stack_of(segment: Json, field: int) -> Json:
    return segment.setdefault("layers", {}).setdefault(str(field), [])


# Types and literals


def stored_type(written: Json) -> pa.DataType:
    def child(c: Json) -> pa.Field:
        return pa.field(c["name"], stored_type(c["type"]), c["nullable"])

    match written:
        case "utf8" | "largeutf8" | "utf8view":
            return pa.string()
        case "binary" | "largebinary" | "binaryview":
            return pa.binary()
        case str(name):
            return pa.type_for_alias(name)
        case {"decimal": {"bits": bits, "precision": precision, "scale": scale}}:
            return getattr(pa, f"decimal{bits}")(precision, scale)
        case {"timestamp": {"unit": unit, "zone": zone}}:
            return pa.timestamp(UNITS[unit], zone)
        case {"time": "second" | "millisecond" as unit}:
            return pa.time32(UNITS[unit])
        case {"time": unit}:
            return pa.time64(UNITS[unit])
        case {"duration": unit}:
            return pa.duration(UNITS[unit])
        case {"fixedsizebinary": size}:
            return pa.binary(size)
        case {"list": item}:
            return pa.list_(child(item))
        case {"largelist": item}:
            return pa.large_list(child(item))
        case {"fixedsizelist": {"item": item, "size": size}}:
            return pa.list_(child(item), size)
        case {"struct": children}:
            return pa.struct(map(child, children))
        case {"map": {"entries": entries, "sorted": is_sorted}}:
            return pa.map_(*child(entries).type, keys_sorted=is_sorted)
        case {"dictionary": {"value": values}}:
            return stored_type(values)
    raise NotImplementedError(written)


def literal(written: Json) -> pa.Array:
    """Gives an array of one row."""
    kind, value = stored_type(written["type"]), written["value"]
    if value is None or kind == pa.string():
        return pa.array([value], kind)
    data = from_base64(value)
    if kind == pa.binary():
        return pa.array([data])
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(data)])
    return pa.ipc.open_stream(data).read_next_batch().column(0)


# Data files


class Cursor:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, length: int) -> bytes:
        self.at += length
        return self.data[self.at - length : self.at]

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def byte(self) -> int:
        return self.take(1)[0]

    def varint(self) -> int:
        low = self.byte()
        return low if low < 128 else low - 128 + (self.varint() << 7)

    def sized(self) -> bytes:
        return self.take(self.varint())


def deleted_positions(folder: Path, deletes: Json) -> set[int]:
    path = folder / deletes["path"]
    data = path.read_bytes()[deletes["offset"] :][: deletes["len"]]
    check(data, deletes["crc"], path)
    return set(roaring(Cursor(data)))


def roaring(cursor: Cursor) -> Iterator[int]:
    cookie, last = cursor.unpack("HH")
    has_runs = cookie == 12347
    count = last + 1 if has_runs else cursor.unpack("I")[0]
    runs = int.from_bytes(cursor.take((count + 7) // 8), "little") if has_runs else 0
    containers = [cursor.unpack("HH") for _ in range(count)]
    if not has_runs or count >= 4:
        cursor.take(4 * count)  # offsets
    for index, (high, size_less_one) in enumerate(containers):
        if runs >> index & 1:
            spans = [cursor.unpack("HH") for _ in range(cursor.unpack("H")[0])]
            lows = [start + i for start, more in spans for i in range(more + 1)]
        elif size_less_one < 4096:
            lows = list(cursor.unpack(f"{size_less_one + 1}H"))
        else:
            bits = cursor.take(8192)
            lows = [i for i in range(65536) if bits[i // 8] >> i % 8 & 1]
        yield from (high << 16 | low for low in lows)


def skip_bounds(cursor: Cursor) -> None:
    kind = cursor.byte() >> 2
    for _ in ("lower", "upper"):
        match kind:
            case 1:
                cursor.varint(), cursor.varint(), cursor.byte()
            case 2:
                cursor.take(8)
            case 3:
                cursor.sized()


def mapped_blocks(entry: Cursor) -> Iterator[tuple[int, int, int]]:
    """Gives each checked block's start, end and checksum, from an entry's row groups."""

    def page() -> Iterator[tuple[int, int, int]]:
        offset, length, _rows, _nulls, _decompressed = (
            entry.varint() for _ in range(5)
        )
        for start in range(offset, offset + length, BLOCK):
            yield start, min(start + BLOCK, offset + length), entry.unpack("I")[0]

    for _row_group in range(entry.varint()):
        _rows, _size = entry.varint(), entry.varint()
        skip_bounds(entry)
        encoding = entry.byte()
        for _leaf in range(entry.varint()):
            if encoding == 6:
                entry.byte()  # the codec
            if entry.byte():
                yield from page()
            blocks = [block for _page in range(entry.varint()) for block in page()]
            yield from blocks
            for _block in blocks[1:] if encoding in (4, 7) else ():
                entry.varint()  # its first row


def first_column_name(footer: bytes) -> str:
    framed = b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"
    return str(pq.read_schema(pa.BufferReader(framed)).names[0])


def read_file(folder: Path, file: Json) -> list[pa.Array]:
    """Checks all of a file, and gives its columns in the order of its page map."""
    path = folder / file["path"]
    data = path.read_bytes()
    if len(data) != file["size"]:
        raise Damaged(path)
    map_path = folder / file.get("map_file", file["path"])
    offset, length = file["map"]
    page_map = map_path.read_bytes()[offset : offset + length]

    slots = page_map[: struct.unpack_from("<Q", page_map)[0]]
    blocks: list[tuple[int, int, int]] = []
    columns = []
    for index, (at, size, crc) in enumerate(struct.iter_unpack("<QII", slots)):
        entry = Cursor(page_map[at : at + size])
        check(entry.data, crc, map_path)
        kind = stored_type(json.loads(entry.sized()))
        blocks.extend(mapped_blocks(entry))
        key = first_column_name(entry.sized()) if "map_file" in file else index
        columns.append((key, kind))
        assert entry.at == size

    frame, done = b"", 0
    for start, end, crc in sorted(blocks):
        check(data[start:end], crc, path)
        frame, done = frame + data[done:start], end
    if "frame" in file:
        check(frame + data[done:], file["frame"], path)

    table = pq.ParquetFile(pa.BufferReader(data)).read()
    return [table.column(key).combine_chunks().cast(kind) for key, kind in columns]


# Rows


def read_field(folder: Path, segment: Json, base: Json, field: Json) -> pa.Array:
    kind, rows = stored_type(field["type"]), segment["rows"]
    if field["id"] in base:
        values = base[field["id"]].cast(kind)
    elif "default" in field:
        values = literal(field["default"]).cast(kind).take([0] * rows)
    else:
        values = pa.nulls(rows, kind)

    for layer in stack_of(segment, field["id"]):
        [(how, source)] = layer.items()
        if how == "constant":
            values = literal(source).cast(kind).take([0] * rows)
            continue
        columns = read_file(folder, source["file"])
        new = (
            columns[source["column"]].slice(source["start"], source["rows"]).cast(kind)
        )
        if how == "dense":
            values = new
            continue
        picks = list(range(rows))
        positions = columns[0].slice(source["start"], source["rows"]).to_pylist()
        for index, position in enumerate(positions):
            picks[position] = rows + index
        values = pa.concat_arrays([values, new]).take(picks)
    return values


def read_segment(folder: Path, segment: Json, schema: list[Json]) -> list[pa.Array]:
    ids = from_runs(segment["fields"])
    base = dict(zip(ids, read_file(folder, segment["base"]), strict=True))
    gone = deleted_positions(folder, segment["deletes"]) if "deletes" in segment else ()
    live = pa.array([p for p in range(segment["rows"]) if p not in gone], pa.uint64())
    addresses = pc.add(live, pa.scalar(segment["id"] << 32, pa.uint64()))
    return [
        addresses,
        *(read_field(folder, segment, base, f).take(live) for f in schema),
    ]


def read_table(database: Path, name: str, version: int | str | None = None) -> pa.Table:
    """Gives `_rowid` and each field, in its stored type. `version` may be a tag."""
    folder = table_folder(database, name)
    if isinstance(version, str):
        version = int(open_version(folder)["tags"][version])
    state = open_version(folder, version)
    fields = state["fields"]
    schema = pa.schema(
        [
            ("_rowid", pa.uint64()),
            *((f["name"], stored_type(f["type"])) for f in fields),
        ]
    )
    batches = [
        pa.record_batch(read_segment(folder, segment, fields), schema=schema)
        for segment in state["segments"]
    ]
    return pa.Table.from_batches(batches, schema)
