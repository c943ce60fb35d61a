import hashlib
import os
import time

from pdml.sources import hashes


def test_an_untouched_file_is_read_once_and_a_disguised_edit_is_seen(tmp_path, monkeypatch):
    path = tmp_path / "a.jpg"
    path.write_bytes(b"old")
    before, reads, read = path.stat(), [], hashes.file_digest
    time.sleep(0.03)
    monkeypatch.setattr(hashes, "file_digest", lambda path: reads.append(path) or read(path))
    for _ in range(2):
        assert hashes.file_digests([path], tmp_path) == [hashlib.sha256(b"old").hexdigest()]
    assert reads == [path]
    time.sleep(0.02)
    path.write_bytes(b"new")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    expected = [hashlib.sha256(b"new").hexdigest(), ""]
    assert hashes.file_digests([path, tmp_path / "gone.jpg"], tmp_path) == expected
