import pandas as pd

from pdml.images.manifest import boxes, read_table, write_table


def test_a_table_comes_back_with_its_values_and_types(tmp_path):
    edges = {"x_1": 1, "x_2": 3, "y_1": 2, "y_2": 4}
    table = pd.DataFrame(
        {
            "path": ["a, b.jpg", "é.jpg", 'c".jpg'],
            "label": ["007", "NA", "1.0"],
            "width": [4, 5, 6],
            "is_query": [True, False, True],
            "sequence": ["", "01", ""],
            "hidden": [0.3, 0.0, 1 / 3],
            "parts": ["01", "02", "03"],
            **{name: pd.array([edge, None, None], "Int64") for name, edge in edges.items()},
        }
    )
    write_table(table, tmp_path / "first.csv")
    again = read_table(tmp_path / "first.csv")
    write_table(again, tmp_path / "second.csv")

    pd.testing.assert_frame_equal(again, table)
    assert (tmp_path / "first.csv").read_bytes() == (tmp_path / "second.csv").read_bytes()
    assert boxes(again) == [(1, 2, 3, 4), None, None]


def test_without_box_columns_every_image_is_whole():
    assert boxes(pd.DataFrame({"path": ["a", "b"]})) == [None, None]
