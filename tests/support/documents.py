"""One text, one deck and one workbook with every kind of mark.

`python -m tests.support.documents FOLDER` has LibreOffice save them in the other formats, as in tests/data/documents.
"""

import datetime
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import docx
import openpyxl
import pptx
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font, PatternFill
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches

RELATION = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
CONVERSIONS = {"notes.docx": "odt doc rtf epub pdf", "deck.pptx": "odp ppt", "book.xlsx": "ods xls"}


def square(colour):
    Image.new("RGB", (40, 40), colour).save(content := io.BytesIO(), "PNG")
    content.seek(0)
    return content


def word_run(text, properties="", tag="t"):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:{tag} xml:space="preserve">{text}</w:{tag}></w:r>'


def add_paragraph(document, *runs):
    body = f"<w:p {nsdecls('w', 'r', 'm')} xmlns:v='urn:schemas-microsoft-com:vml'>{''.join(runs)}</w:p>"
    document.element.body.sectPr.addprevious(parse_xml(body))


def write_notes(path):
    document = docx.Document()
    document.add_heading("Harbour notes")
    raised, lowered = (f'<w:vertAlign w:val="{shift}script"/>' for shift in ("super", "sub"))
    add_paragraph(document, word_run("Cells counted: 10"), word_run("6", raised), word_run(" in all."))
    add_paragraph(document, word_run("Water is H"), word_run("2", lowered), word_run("O."))
    add_paragraph(document, word_run("Fare: "), word_run("40", "<w:strike/>"), word_run(" 55"))
    add_paragraph(document, word_run("Toll: "), word_run("12", "<w:dstrike/>"), word_run(" 14"))
    change = 'w:author="Editor" w:date="2024-01-01T00:00:00Z"'
    deleted = f'<w:del w:id="1" {change}>{word_run("seven", tag="delText")}</w:del>'
    inserted = f'<w:ins w:id="2" {change}>{word_run("nine")}</w:ins>'
    add_paragraph(document, word_run("We sail at "), deleted, inserted, word_run(" sharp."))
    add_paragraph(document, word_run("The code is "), word_run("4821", "<w:vanish/>"), word_run(" today."))
    micro = '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>'
    add_paragraph(
        document, word_run("Dose QX"), "<w:r><w:noBreakHyphen/></w:r>", word_run("7: 5 "), micro, word_run("g")
    )
    for label, state in (("Insured", 1), ("Licensed", 0)):
        box = f'<w:ffData><w:checkBox><w:sizeAuto/><w:default w:val="{state}"/></w:checkBox></w:ffData>'
        begin = f'<w:r><w:fldChar w:fldCharType="begin">{box}</w:fldChar></w:r>'
        end = '<w:r><w:fldChar w:fldCharType="end"/></w:r>'
        add_paragraph(document, word_run(f"{label}: "), begin, word_run(" FORMCHECKBOX ", tag="instrText"), end)
    link = document.part.relate_to("https://ferry.example/times", f"{RELATION}hyperlink", is_external=True)
    add_paragraph(document, f'<w:hyperlink r:id="{link}">{word_run("the timetable")}</w:hyperlink>')
    notes = f'<w:footnotes {nsdecls("w")}><w:footnote w:id="2"><w:p>{word_run("Doubled on Sundays.")}</w:p>'
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.footnotes+xml"
    part = Part(PackURI("/word/footnotes.xml"), kind, f"{notes}</w:footnote></w:footnotes>".encode(), None)
    document.part.relate_to(part, f"{RELATION}footnotes")
    add_paragraph(document, word_run("Dues are paid."), '<w:r><w:footnoteReference w:id="2"/></w:r>')
    fraction = "<m:f><m:num><m:r><m:t>3</m:t></m:r></m:num><m:den><m:r><m:t>4</m:t></m:r></m:den></m:f>"
    add_paragraph(document, word_run("Share: "), f"<m:oMath>{fraction}</m:oMath>")
    box = f"<v:textbox><w:txbxContent><w:p>{word_run('Mind the gap')}</w:p></w:txbxContent></v:textbox>"
    add_paragraph(document, f'<w:r><w:pict><v:rect style="width:200pt;height:30pt">{box}</v:rect></w:pict></w:r>')
    document.add_comment(document.add_paragraph().add_run("The fee is 30."), "Now 35.", author="Clerk")
    for step in ("Rinse", "Soak"):
        document.add_paragraph(step, "List Number")
    table = document.add_table(3, 3, "Table Grid")
    for row, texts in enumerate([("Port", "Crew", "Boats"), ("Wick", "Mate", "17"), ("", "", "9")]):
        for column, text in enumerate(texts):
            table.cell(row, column).text = text
    table.cell(1, 1).add_paragraph("Cook")
    table.cell(1, 0).merge(table.cell(2, 0))
    document.add_picture(square("blue"))
    document.sections[0].header.paragraphs[0].text = "Reference QX-41"
    document.sections[0].footer.paragraphs[0].text = "Draft only"
    document.save(path)


def write_deck(path):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text = "Crabs"
    paragraph = slide.placeholders[1].text_frame.paragraphs[0]
    for text, attribute in [
        ("Eggs: 10", None),
        ("6", ("baseline", "30000")),
        (" at ", None),
        ("40", ("strike", "sngStrike")),
        (" 55", None),
    ]:
        run = paragraph.add_run()
        run.text = text
        if attribute:
            run.font._element.set(*attribute)
    link = slide.placeholders[1].text_frame.add_paragraph().add_run()
    link.text, link.hyperlink.address = "the timetable", "https://ferry.example/times"
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    data = CategoryChartData()
    data.categories = ["May", "June", "July"]
    data.add_series("Boats", [17, None, 23])
    chart = slide.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, 0, 0, Inches(4), Inches(3), data).chart
    chart.chart_title.text_frame.text = "Arrivals"
    chart.value_axis.axis_title.text_frame.text = "Hulls"
    table = slide.shapes.add_table(2, 2, Inches(5), 0, Inches(4), Inches(1)).table
    for number, text in enumerate(["Port", "Dues", "Wick", "31"]):
        table.cell(*divmod(number, 2)).text = text
    slide.shapes.add_picture(square("blue"), Inches(5), Inches(4))
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Spare"
    slide.element.set("show", "0")
    deck.save(path)


def write_book(path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Dues"
    sheet.append(["Port", "Boats", "Passage", "Secret"])
    sheet.append(["Wick", 17, datetime.timedelta(hours=36), 5])
    sheet.append(["Draft", 99])
    sheet.append(["Ness", 23, datetime.date(2024, 3, 9)])
    sheet.append([CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6")), 40, "the timetable"])
    sheet["B5"].font = Font(strike=True)
    sheet["C5"].hyperlink = "https://ferry.example/times"
    sheet["B2"].comment = Comment("Counted in dozens", "Clerk")
    sheet["A4"].fill = PatternFill("solid", fgColor="FFFF0000")
    sheet.row_dimensions[3].hidden = sheet.column_dimensions["D"].hidden = True
    sheet.oddHeader.center.text = "Reference QX-41"
    chart = BarChart()
    chart.title = "Arrivals"
    chart.add_data(Reference(sheet, 2, 1, 2, 4), titles_from_data=True)
    chart.set_categories(Reference(sheet, 1, 2, 1, 4))
    sheet.add_chart(chart, "F1")
    sheet.add_image(openpyxl.drawing.image.Image(square("blue")), "F20")
    book.create_sheet("Old").sheet_state = "hidden"
    book["Old"]["A1"] = "last"
    book.save(path)


WRITERS = {"notes.docx": write_notes, "deck.pptx": write_deck, "book.xlsx": write_book}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, formats in CONVERSIONS.items():
            WRITERS[name](source := Path(folder, name))
            for suffix in formats.split():
                subprocess.run(
                    ["soffice", "--headless", "--convert-to", suffix, "--outdir", sys.argv[1], source], check=True
                )
