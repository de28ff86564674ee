"""Each format, from real files made by the libraries that users make them with."""

import datetime
import io
import subprocess
import zipfile

import docx
import openpyxl
import pptx
import pytest
import xlwt
from openpyxl.styles import Color, PatternFill
from PIL import Image, ImageDraw, ImageFont
from reportlab import platypus

from parallel_synthesis.documents.formats import read_file
from parallel_synthesis.documents.reading import check_readers
from parallel_synthesis.errors import ToolError, UserError


def picture(text):
    image = Image.new("RGBA", (700, 120), (0, 0, 0, 0))
    ImageDraw.Draw(image).text((20, 30), text, fill="black", font=ImageFont.load_default(40))
    return image


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append([datetime.date(2024, 3, 9), "007", 42, 0.125, "=C1*2", 0.1 + 0.2, 0, False])
    sheet["C1"].number_format, sheet["D1"].number_format = "00000", "0.0%"
    sheet["A2"] = "Plots"
    sheet.merge_cells("A2:B2")
    colours = {"A3": Color("FF00FF00"), "B3": Color(theme=4), "C3": Color(indexed=10), "D3": Color(theme=0, tint=-0.5)}
    for address, colour in colours.items():
        sheet[address].fill = PatternFill("solid", fgColor=colour)
    book.create_sheet("Notes").sheet_state = "hidden"
    book["Notes"]["B5"] = "last"
    book.save(tmp_path / "a.XLSX")
    assert read_file(tmp_path / "a.XLSX").splitlines() == [
        'Sheets: "Sheet" (3 rows x 8 columns), "Notes" (5 rows x 2 columns, hidden)',
        'Sheet "Sheet" (3 rows x 8 columns)',
        "Merged: A2:B2",
        "A1: 2024-03-09 | B1: 007 | C1: 00042 | D1: 12.5% | E1: =C1*2 (formula with no stored value) | F1: 0.3 | "
        "G1: 0 | H1: FALSE",
        "A2: Plots",
        "A3: [fill green #00FF00] | B3: [fill blue #4F81BD] | C3: [fill red #FF0000] | D3: [fill grey #808080]",
        'Sheet "Notes" (5 rows x 2 columns, hidden)',
        "B5: last",
    ]


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Old")
    sheet.write(0, 0, datetime.date(1999, 1, 2), xlwt.easyxf(num_format_str="DD/MM/YY"))
    sheet.write(0, 1, 7, xlwt.easyxf(num_format_str="000"))
    sheet.write(0, 2, "", xlwt.easyxf("pattern: pattern solid, fore_colour red"))
    sheet.write(0, 3, xlwt.Formula("B1*2"))
    sheet.write_merge(1, 1, 0, 1, "Plots")
    book.save(tmp_path / "a.xls")
    assert read_file(tmp_path / "a.xls").splitlines()[1:] == [
        "Merged: A2:B2",
        "A1: 1999-01-02 | B1: 007 | C1: [fill red #FF0000] | D1: (formula with an empty or no stored value)",
        "A2: Plots",
    ]


def test_docx(tmp_path):
    document = docx.Document()
    document.add_heading("Minutes")
    table = document.add_table(1, 2)
    table.cell(0, 0).text = "a|b"
    table.cell(0, 1).add_table(1, 1).cell(0, 0).text = "nested"
    document.add_paragraph("After\tthe table", "List Bullet")
    document.sections[0].footer.paragraphs[0].text = "Draft"
    document.save(tmp_path / "a.docx")
    assert in_order(read_file(tmp_path / "a.docx"), "# Minutes", "| a\\|b |", "nested", "- After the table", "Draft")


def test_pptx(tmp_path):
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = "Crabs"
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "grouped"
    slide.shapes.add_table(1, 1, 0, 0, 9, 9).table.cell(0, 0).text = "cell"
    slide.notes_slide.notes_text_frame.text = "spoken"
    deck.save(tmp_path / "a.pptx")
    text = read_file(tmp_path / "a.pptx")
    assert in_order(text, "Slide 1 of 2", "Crabs", "Slide 2 of 2", "grouped", "cell", "Notes: spoken")


def test_pdf_with_a_table_and_a_scanned_page(tmp_path):
    picture("Harbour dues 4821").save(tmp_path / "scan.png")
    table = platypus.Table([["Boat", "Fee"], ["Skua", "12"]], style=[("GRID", (0, 0), (-1, -1), 1, "black")])
    story = [platypus.Paragraph("Before it"), table, platypus.Paragraph("After it"), platypus.PageBreak()]
    platypus.SimpleDocTemplate(str(tmp_path / "a.pdf")).build([*story, platypus.Image(tmp_path / "scan.png", 350, 60)])
    text = read_file(tmp_path / "a.pdf")
    assert in_order(text, "Page 1 of 2", "Before it", "| Skua | 12 |", "After it", "Page 2 of 2", "dues 4821")
    assert text.count("Skua") == 1


def test_an_image_with_a_transparent_background(tmp_path):
    picture("Pier 4821").save(tmp_path / "a.PNG")
    assert in_order(read_file(tmp_path / "a.PNG"), "700 x 120", "Pier 4821")


@pytest.mark.slow
async def test_speech_in_a_video_past_whispers_first_window(tmp_path, tools):
    words = "The meeting is on Friday in the kitchen."
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "130", "-w", tmp_path / "a.wav", words], check=True)  # noqa: ASYNC221
    video = "-f lavfi -i color=s=16x16:r=1:d=36 -i a.wav -af adelay=31000 -c:v mpeg4 a.mov"
    subprocess.run(["ffmpeg", "-v", "error", *video.split()], cwd=tmp_path, check=True)  # noqa: ASYNC221
    record = await tools(tmp_path / "a.wav", tmp_path / "a.mov")("parse_file", {"files": ["a.wav", "a.mov"]})
    assert record.result.lower().count("friday") == 2, record.result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_csv_is_shown_as_written(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes("Ort;PLZ;Preis\r\nZürich;08001;1.234,50 €\r\n".encode(encoding))
    assert read_file(tmp_path / "a.csv") == "2 non-empty lines\nOrt;PLZ;Preis\nZürich;08001;1.234,50 €"


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_zip_members_go_through_their_readers(tmp_path):
    members = {"../up.html": "<h1>Top</h1>", "bad.xlsx": "no", "in.zip": zipped({"deep.pdb": "ATOM 1"})}
    (tmp_path / "a.zip").write_bytes(zipped(members))
    assert in_order(read_file(tmp_path / "a.zip"), "3 files", "# Top", "damaged", "ATOM 1")
    assert not (tmp_path.parent / "up.html").exists()


def test_zip_bombs(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(9):
            archive.writestr(f"{number}.txt", bytes(2**26))
    for name in ("a.zip", "a.docx"):
        with pytest.raises(ToolError, match="unpacks to more than"):
            read_file(next(tmp_path.iterdir()).rename(tmp_path / name))
    nested = b""
    for _ in range(6):
        nested = zipped({"in.zip": nested})
    (tmp_path / "b.zip").write_bytes(nested)
    assert "nested deeper" in read_file(tmp_path / "b.zip")


@pytest.mark.parametrize("suffix", "xlsx xls xlsb ods docx doc rtf odt pptx ppt epub eml pdf png mp3 zip bin".split())
def test_a_damaged_file_is_an_observation(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(b"\0\x81 not what it says")
    with pytest.raises(ToolError, match=r"damaged|not text") as raised:
        read_file(tmp_path / f"a.{suffix}")
    assert str(tmp_path) not in str(raised.value)


def test_an_encrypted_pdf_says_so(tmp_path):
    platypus.SimpleDocTemplate(str(tmp_path / "a.pdf"), encrypt="secret").build([platypus.Paragraph("Hidden")])
    with pytest.raises(ToolError, match="needs a password"):
        read_file(tmp_path / "a.pdf")


def test_a_missing_reader_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    check_readers([tmp_path / "a.xlsx"])
    with pytest.raises(UserError, match=r"\.mp3, \.png attachments.*install ffmpeg.*install tesseract-ocr"):
        check_readers([tmp_path / "a.PNG", tmp_path / "a.mp3"])
