import io
import random

import pytest

from oneshot_dist.errors import OneShotError
from oneshot_dist.files import csv_tables
from oneshot_dist.files.csv_rows import read_rows
from oneshot_dist.files.spreadsheet import read_header, wanted_cells

PLAIN = ["a.jpg", "007", "é 김", '"x, y"', '"say ""so"""', '5" nail', "end \t", "NA", "null"]
ODD = ["", '""', " lead", ' "q"', '"q" ', '"open', '"a"b', '"two\nlines"', "Path", "\0", "\ufeffx", "\u3000"]


def random_csv(chance):
    separator = chance.choice(",;\t|")
    titles = chance.choice([["path"], ["path", "size", "note"], ["note", "", "Path", ""]])
    oddness = chance.choice([0, 0.02, 0.2])
    text = separator.join(titles) + "\n"
    for _ in range(chance.randrange(12)):
        width = len(titles) + (chance.choice([-1, 1]) if chance.random() < oddness else 0)
        cells = [chance.choice(ODD if chance.random() < oddness else PLAIN) for _ in range(width)]
        if cells and not titles[-1] and chance.random() >= oddness:
            cells[-1] = ""
        ending = chance.choice(["\r", "\n\n", ""] if chance.random() < oddness else ["\n", "\r\n"])
        text += separator.join(cells) + ending
    return text


def row_by_row(lines, header):
    for line, row in read_rows(lines, "list", header.line, header.separator, header.width, header.places[0]):
        if wanted_cells(row, line, header):
            yield [row[at].strip() if at in header.places else row[at] for at in range(header.width)]


def in_tables(lines, header):
    for table in csv_tables.read_tables(lines, header):
        yield from (list(row.values()) for row in table.to_pylist())


def outcome(reader, text):
    lines = io.StringIO(text, newline="")
    try:
        return list(reader(lines, read_header(lines, "list", ["path"], ["size"])))
    except OneShotError as error:
        return str(error)


@pytest.mark.parametrize("block", [1, 40, 10_000])
def test_tables_have_the_rows_and_errors_of_a_reading_row_by_row(block, monkeypatch):
    monkeypatch.setattr(csv_tables, "BLOCK_CHARACTERS", block)
    chance = random.Random(block)
    for _ in range(400):
        text = random_csv(chance)
        assert outcome(in_tables, text) == outcome(row_by_row, text), text


def test_a_tidy_file_is_not_read_row_by_row(monkeypatch):
    monkeypatch.delattr(csv_tables, "read_rows")
    text = 'path,note\r\na.jpg ,"x, ""y"""\r\n\r\nb.jpg,'
    assert outcome(in_tables, text) == [["a.jpg", 'x, "y"'], ["b.jpg", ""]]
