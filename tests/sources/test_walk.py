from PIL import Image

from pdml.sources.walk import find_images


def test_litter_is_skipped_and_unreadable_photographs_are_kept(tmp_path):
    wanted = ["a/1.JPG", "a/2.heic", "a/3.MPO", "a/4.nef", "b/deep/é.png"]
    litter = ["a/._1.JPG", "a/.DS_Store", "a/notes.txt", "__MACOSX/a/1.jpg", ".cache/1.jpg"]
    litter += ["a/1.CR2", "#recycle/1.jpg", "a/#snapshot/1.jpg", "$Recycle.Bin/1.jpg"]
    for name in wanted + litter:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_a_file_with_no_extension_is_judged_by_its_content(tmp_path):
    for name in ["photo", "shot 10.41"]:
        Image.new("RGB", (4, 4)).save(tmp_path / name, "JPEG")
    (tmp_path / "LICENSE").write_text("words")
    assert [path.name for path in find_images(tmp_path)] == ["photo", "shot 10.41"]


def test_links_are_followed_without_looping(tmp_path):
    root, elsewhere = tmp_path / "root", tmp_path / "elsewhere"
    root.mkdir()
    elsewhere.mkdir()
    (elsewhere / "1.jpg").touch()
    (root / "linked").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(root)
    assert find_images(root) == [root / "linked" / "1.jpg"]
