from pathlib import Path

import pytest

from pdml.core.errors import PdmlError
from pdml.images.manifest import boxes
from pdml.sources.tables import list_csv

BOX = "path,label,x_1,x_2,y_1,y_2\nimg/a.jpg,x,"


@pytest.fixture
def listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set/img").mkdir(parents=True)
    Path("set/img/a.jpg").touch()

    def list_text(text, encoding="utf-8", **options):
        Path("set/labels.csv").write_bytes(text.encode(encoding))
        return list_csv(Path("set/labels.csv"), **options)

    return list_text


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimg/a.jpg,007\nimg/é.jpg,NA\n",
        "Image\nfile_name,Class\nimg/a.jpg,007\nimg/é.jpg,NA\n",
        "filename,path,label,class\na,img/a.jpg,007,x\nb,img/é.jpg,NA,y\n",
        "\ufeffpath,label\r\nimg\\a.jpg,007\r\nimg\\é.jpg,NA",
        'sep=;\n"Path";" LABEL "\n"img/a.jpg";"007"\n;\n\nimg/é.jpg;NA;;\n',
        "My photographs\n\nlabel\tpath\n007\t./img/a.jpg\nNA\timg/é.jpg\n",
        ",path,label,split\n0, img/a.jpg , 007,\n,path,label,split\n1,img/é.jpg,NA,\n",
    ],
)
def test_ordinary_forms_give_one_listing(listed, text):
    assert listed(text).to_dict("list") == {
        "path": ["set/img/a.jpg", "set/img/é.jpg"],
        "label": ["007", "NA"],
    }


@pytest.mark.parametrize("empty", ["", "NA"])
def test_open_metric_learning_format(listed, caplog, empty):
    listing = listed(
        "label,path,split,is_query,is_gallery,category,sequence,x_1,x_2,y_1,y_2\n"
        f"1,img/a.jpg,train,{empty},{empty},shoe,{empty},1,20,2,30\n"
        f"2,img/b.jpg,validation,True,False,shoe,07,{empty},{empty},{empty},{empty}\n"
        "2,img/c.jpg,validation,0.0,1.0,shoe,8,1.234,19.6,2.0,30.0\n"
    )
    assert listing["split"].tolist() == ["train", "test", "test"]
    assert listing["is_query"].tolist() == [True, True, False]
    assert listing["is_gallery"].tolist() == [True, False, True]
    assert listing["sequence"].tolist() == ["", "07", "8"]
    assert boxes(listing) == [(1, 2, 20, 30), None, (1, 2, 20, 30)]
    assert "not used: category" in caplog.text


def test_a_path_is_found_in_either_form_of_its_accents(listed):
    on_disk = Path("set/e\u0301/\u00e9.jpg")
    on_disk.parent.mkdir()
    on_disk.touch()
    assert Path(listed("path,label\n\u00e9/e\u0301.jpg,x\n")["path"][0]).samefile(on_disk)


def test_a_three_way_split_is_kept(listed):
    listing = listed("path,label,split\nimg/a.jpg,x,Train\nb.jpg,y,val\nc.jpg,z,TEST\n")
    assert listing["split"].tolist() == ["train", "validation", "test"]


def test_a_gallery_needs_no_labels_and_no_valid_split(listed):
    listing = listed("path,split\nimg/a.jpg,shop\n", labelled=False)
    assert listing.to_dict("list") == {"path": ["set/img/a.jpg"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("img/a.jpg,x\n", "no header"),
        ("path,label\n", "no rows"),
        ("path,kind\nimg/a.jpg,x\n", "no `label` column"),
        ("path,label,Label\nimg/a.jpg,x,y\n", "two `label` columns"),
        ("path,label\na.jpg,x\n", "start from the folder that holds the CSV"),
        ("path,label\nimg/a.jpg,x\n\nimg/b.jpg\n", "`label` on line 4 is empty"),
        ("path,label\nimg/a.jpg,Ford, red\n", "line 2 has more cells"),
        ('path,label,note\nimg/a.jpg,x,"big\nimg/b.jpg,y,small\n', "line 2 has a stray quote"),
        ('path,label\nimg/a.jpg,"x\nimg/b.jpg,y"\n', "Keep each row on one line"),
        ("path,label,split\nimg/a.jpg,x,holdout\n", "`split` on line 2 is 'holdout'"),
        ("path,label,is_query\nimg/a.jpg,x,1\nb.jpg,x,\n", "`is_query` on line 3 is empty"),
        ("path,label,x_1\nimg/a.jpg,x,1\n", "Add y_1, x_2, y_2"),
        (BOX + "1,,2,30\n", "`x_2` on line 2 is empty"),
        (BOX + "0.1,0.9,0.1,0.9\n", "not shares"),
        (BOX + "0,1.024,0,700\n", "thousands point"),
    ],
)
def test_mistakes_are_named(listed, text, cause):
    with pytest.raises(PdmlError, match=f"labels.csv: .*{cause}"):
        listed(text)


def test_utf_16_is_read_and_other_encodings_are_refused(listed):
    assert listed("path,label\nimg/a.jpg,café\n", "utf-16")["label"].tolist() == ["café"]
    with pytest.raises(PdmlError, match="CSV UTF-8"):
        listed("path,label\nimg/a.jpg,café\n", "cp1252")
