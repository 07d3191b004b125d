import pytest

from pdrscan.utils.file_index import FileIndex

PATHS = ["/x/a/1.jpg", "/x/b/1.jpg", "/x/1.jpg", "/x/Mu\u0308ller.v2.PNG", "/x/2", "/x/2.jpg"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/1.jpg", ["/x/a/1.jpg"]),
        (".\\B\\1", ["/x/b/1.jpg"]),
        ("/X/a/1.jpg", ["/x/a/1.jpg"]),
        ("müller.v2", ["/x/Mu\u0308ller.v2.PNG"]),
        ("2", ["/x/2"]),
        ("1.jpg", ["/x/a/1.jpg", "/x/b/1.jpg"]),
        ("c/1.jpg", []),
        ("/a/1.jpg", []),
        ("", []),
    ],
)
def test_find_matches_end_of_path(name, expected):
    assert FileIndex(PATHS).find(name) == expected


def test_find_prefers_exact_path():
    assert FileIndex(PATHS).find("1.jpg", "/x") == ["/x/1.jpg"]
