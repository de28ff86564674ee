import openpyxl
import pytest

from parallel_synthesis.documents import text
from parallel_synthesis.errors import UserError
from parallel_synthesis.system.text_files import read_text
from parallel_synthesis.tasks.tables import table_records

ENGLISH = "Question,Final answer\n" + "Where does the night ferry go in winter?,Quarnby\n" * 20


@pytest.mark.parametrize(
    ("encoding", "said"),
    [
        ("cp1251", "Москва"),
        ("cp1250", "Który prom płynie nocą? Żółć, gęś, łódź, część, więcej, również, między, można, już, będzie, są"),
        ("cp1253", "Ποιο πλοίο φεύγει τη νύχτα"),
        ("gbk", "夜里的渡船开往哪个港口"),
        ("shift_jis", "夜のフェリーはどこへ行きますか"),
        ("cp949", "밤에 떠나는 배는 어디로 갑니까"),
        ("cp1252", "Zürich"),
        ("cp1252", "It\u2019s £5, or 3 \u00d7 ½"),
        ("utf-8", "€199"),
        ("utf-16", "Łódź"),
    ],
)
def test_a_few_words_among_english_ones_are_read_right(tmp_path, encoding, said):
    (path := tmp_path / "t.csv").write_bytes(f"{ENGLISH}Which?,{said}\r\n".encode(encoding))
    assert read_text(path) == text.read(path) == f"{ENGLISH}Which?,{said}\n"


@pytest.mark.parametrize("data", ["Łódź".encode("cp1250"), "Zürich".encode() + b" caf\xe9"])
def test_too_few_bytes_to_tell_are_never_garbled_in_silence(tmp_path, data):
    (path := tmp_path / "t.csv").write_bytes(ENGLISH.encode() + data)
    with pytest.raises(UserError, match=r"(may be Łódź or|line 22 has bytes).*Save it as UTF-8"):
        read_text(path)
    assert text.read(path).startswith("[Careful: ")


def test_a_workbooks_numbers_are_as_shown(tmp_path):
    cells = [
        (2 / 3, "0.00", "0.67"),
        (2 / 3, "0.0%", "66.7%"),
        (2.9999, "0", "3"),
        (2.5, "0", "3"),
        (1.005, "0.00", "1.01"),
        (7, "000", "007"),
        (1234.567, '"$"#,##0.00', "1234.57"),
        (-1.26, "0.0;[Red](0.0)", "-1.3"),
        (-0.001, "0.0", "0.0"),
        (1.5, "0.###", "1.5"),
        (12345.6, "0.00E+00", "1.23E+04"),
        (1.75, "# ?/?", "1 3/4"),
        (0.1 + 0.2, "General", "0.3"),
        (3.14159, '0.0 "km 0"', "3.1"),
        (1_260_000, "0.0,,", "1.3"),
        (9.999, "[$€-407] #,##0.00_)", "10.00"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["Question", "Final answer"])
    for row, (value, number_format, _) in enumerate(cells, 2):
        book.active.append(["How much?", value])
        book.active.cell(row, 2).number_format = number_format
    book.save(tmp_path / "t.xlsx")
    read = [record["Final answer"] for _, record in table_records(tmp_path / "t.xlsx", ["Question"])]
    assert read == [shown for *_, shown in cells]
