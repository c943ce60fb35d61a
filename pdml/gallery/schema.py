"""The tables of gallery format 3, and how a gallery of format 1 or 2 appears in them."""

import json
import secrets
from pathlib import Path

import numpy as np
from safetensors import safe_open

from pdml.gallery.folder import FORMAT_1_FILE, too_new
from pdml.gallery.items import Item
from pdml.gallery.store import Source, Store

FORMAT = 3

_TABLES = {
    "facts": "name PRIMARY KEY, json NOT NULL",
    "vectors": "id INTEGER PRIMARY KEY AUTOINCREMENT, content UNIQUE, floats NOT NULL, checksum",
    # What is stored with a vector, but never loaded with the gallery.
    "details": """vector INTEGER PRIMARY KEY REFERENCES vectors ON DELETE CASCADE,
        thumbnail, patches""",
    # `label` and `sequence` follow from the listings and decisions. An image that has left the
    # gallery keeps its row while a decision refers to it, and its `label` is then NULL.
    "items": """path, box, repeat, label, sequence, content, stamp,
        id INTEGER PRIMARY KEY AUTOINCREMENT, vector INTEGER, UNIQUE (path, box, repeat)""",
    "sources": "path PRIMARY KEY, root, has_labels, exclude",
    # What each source says of an image. Renames after the decision `since` apply to the label.
    "listings": """number INTEGER PRIMARY KEY, item INTEGER REFERENCES items ON DELETE CASCADE,
        source, label, sequence, since, UNIQUE (item, source)""",
    # `subject` is the old label of a rename, or what `pdml remove` was given (see removals.py).
    "decisions": """id INTEGER PRIMARY KEY AUTOINCREMENT, batch, time, kind,
        item INTEGER REFERENCES items ON DELETE CASCADE, label, subject, sequence, model, answer""",
    "inbox": "path, box, content, stamp, vector INTEGER, skipped, PRIMARY KEY (path, box)",
    # A log for servers that follow the gallery. The token tells two histories apart.
    "changes": "number INTEGER PRIMARY KEY AUTOINCREMENT, item, token DEFAULT (random())",
    "maybe_unused": "vector INTEGER, keep_until",
}
_INDEXES = [
    *("items (content)", "items (label)", "items (vector)", "listings (source, label)"),
    *("decisions (item)", "decisions (batch)", "inbox (vector)", "inbox (content)"),
]
_LOG, _RELEASE = "INSERT INTO changes (item) VALUES", "INSERT INTO maybe_unused VALUES"
_TRIGGERS = {
    "INSERT ON facts": f"{_LOG} (NULL)",
    "INSERT ON sources": f"{_LOG} (NULL)",
    "UPDATE OF path, label, sequence, vector ON items": f"{_LOG} (new.id)",
    "UPDATE OF vector ON items": f"{_RELEASE} (old.vector, 0)",
    "DELETE ON items": f"{_LOG} (old.id); {_RELEASE} (old.vector, 0)",
    "DELETE ON inbox": f"{_RELEASE} (old.vector, 0)",
}
_FROM_FORMAT_2 = {
    "items": """SELECT path, box, repeat, label, x'' AS sequence, content, stamp, items.id AS id,
        vectors.id AS vector FROM main.items LEFT JOIN main.vectors USING (content)""",
    "sources": "SELECT *, NULL AS exclude FROM main.sources",
    "listings": """SELECT NULL AS number, item, source, listings.label AS label, x'' AS sequence,
        0 AS since FROM main.listings JOIN main.items ON item = id""",
    "maybe_unused": """SELECT id AS vector, keep_until
        FROM main.maybe_unused JOIN main.vectors USING (content)""",
}


def upgrade(store: Store, version: int) -> None:
    """Make the tables of format 3, with all that an older gallery held, inside a transaction."""
    if version == 2:
        _upgrade_format_2(store)
    else:
        _make_tables(store)
        store.set_fact("home", str(store.folder.resolve()))
        if (store.folder / FORMAT_1_FILE).exists():
            _copy_format_1(store)
    store.set_fact("secret", store.fact("revision") or secrets.token_hex(16))
    store.run(f"PRAGMA user_version = {FORMAT}")


def view_format_2(store: Store) -> None:
    """Let this connection read a gallery of format 2 as format 3, without changing its file."""
    views = _FROM_FORMAT_2 | {
        "vectors": "SELECT *, NULL AS checksum FROM main.vectors",
        "changes": """SELECT 0 AS number, NULL AS item, max(json) AS token
            FROM facts WHERE CAST(name AS TEXT) = 'revision'""",
    }
    for name, columns in _TABLES.items():
        if name in views:
            store.run(f"CREATE TEMP VIEW {name} AS {views[name]}")
        elif name != "facts":
            store.run(f"CREATE TEMP TABLE {name} ({columns})")


def _make_tables(store: Store) -> None:
    for name, columns in _TABLES.items():
        store.run(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
    for number, columns in enumerate(_INDEXES):
        store.run(f"CREATE INDEX index_{number} ON {columns}")
    for number, (event, action) in enumerate(_TRIGGERS.items()):
        store.run(f"CREATE TRIGGER trigger_{number} AFTER {event} BEGIN {action}; END")


def _upgrade_format_2(store: Store) -> None:
    """The vectors, which are nearly all of the file, stay where they are."""
    [(last_id,)] = store.run("SELECT total(seq) FROM sqlite_sequence WHERE name = 'items'")
    for name, rows in _FROM_FORMAT_2.items():
        order = "ORDER BY listings.label = items.label" if name == "listings" else ""
        store.run(f"CREATE TEMP TABLE old_{name} AS {rows} {order}")  # the last listing wins
    for name in reversed(_FROM_FORMAT_2):
        store.run(f"DROP TABLE {name}")
    store.run("ALTER TABLE vectors ADD COLUMN checksum")
    _make_tables(store)
    store.run("INSERT INTO sqlite_sequence VALUES ('items', ?)", int(last_id))
    for name in _FROM_FORMAT_2:
        store.run(f"INSERT INTO {name} SELECT * FROM old_{name}")


def _copy_format_1(store: Store) -> None:
    """Format 1 is one file, with a tensor for each field of the embeddings and a table in JSON."""
    with safe_open(store.folder / FORMAT_1_FILE, "numpy") as file:
        header = file.metadata()
        if header["format"] != "1":
            raise too_new(store.folder, header["format"])
        table = json.loads(file.get_tensor("table").tobytes())
        fields = map(file.get_tensor, ("levels", "spreads", "kappa"))
        floats = np.hstack([field.reshape(len(field), field[0].size) for field in fields])
    store.set_fact("model", header["model"])
    store.vectors.add(table["content"], floats)
    columns = (table[name] for name in ("path", "box", "label", "content", "source"))
    for path, box, label, content, source in zip(*columns, strict=True):
        item = Item(path, box and tuple(box), 0, label, "", content)
        while store.find(item):
            item = item._replace(repeat=(item.repeat or 0) + 1)
        store.put(item, source)
    for source in set(table["source"]):
        store.set_source(Source(source, "" if Path(source).is_dir() else None))
