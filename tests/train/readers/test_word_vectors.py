import pytest

from rnnlg_cuda import InputError
from train.corpora import read_word_vectors

ROWS = "# 0 0\nthe 1 2\n. . . 5 5\ncafé -0.5 1e-1\n"


def read(tmp_path, content):
    (tmp_path / "v.txt").write_bytes(content.encode())
    vectors = read_word_vectors(tmp_path / "v.txt", ["The", "café", "#", "absent"])
    return {token: vector.tolist() for token, vector in vectors.items()}


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "####\n# Made in 2016 #\n####\n" + ROWS,
        "4 2\n" + ROWS.replace("\n", " \n"),
        "\ufeff" + ROWS.replace("\n", "\r\n\r\n").replace(" ", "\t"),
    ],
)
def test_formats(tmp_path, content):
    assert read(tmp_path, content) == {"The": [1, 2], "café": pytest.approx([-0.5, 0.1]), "#": [0, 0]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ROWS + "a 1\n", "line 5: expected a word and 2 numbers"),
        (ROWS + "a 1 2 3\n", "line 5: expected a word and 2 numbers"),
        ("a 1 2\nthe 1 nan\n", "line 2: 'the' is not followed by finite numbers"),
        ("the 0,5 1,5\n", "line 1"),
        ("9 2\n" + ROWS, "truncated"),
        ("other 1 2\n", "none of the vocabulary"),
    ],
)
def test_faults(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)
