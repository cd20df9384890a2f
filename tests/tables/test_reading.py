import csv
import datetime
import io
import os
import re

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from scipy import sparse

from suremeans.inputs import data
from suremeans.inputs.opening import files_of
from suremeans.inputs.tables import cells, learning, runs
from suremeans.inputs.tables.layout import Reading

rng = np.random.default_rng(0)
HEADER = ["balance", "city", "spend"]
BALANCE = (rng.normal(size=60) * 4000).round(2)
SPEND = rng.integers(100, 30_000, 60) // rng.choice([1, 30], 60)
CITY = rng.choice(["Köln", "Besançon", "São Paulo, SP"], 60)
LEVELS = np.array(["Besançon", "Köln", "São Paulo, SP"])
EXPECTED = np.column_stack([BALANCE, CITY[:, None] == LEVELS, SPEND])


def text(separator=",", number=str, end="\n", **options):
    stream = io.StringIO()
    rows = [[number(b), c, number(s)] for b, c, s in zip(BALANCE, CITY, SPEND, strict=True)]
    csv.writer(stream, delimiter=separator, **options).writerows([HEADER, *rows])
    return stream.getvalue().replace("\r\n", end)  # the writer refuses an end with a separator


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def read_files(patterns, reading):
    found = data.read_files(files_of(patterns), (), reading)
    return found.sample if hasattr(found, "sample") else found[:]


def read_in_runs(names, reading):
    """A few rows at a time."""
    limit = 12 * (2000 + os.path.getsize(names[0]))
    table = data.read_files(files_of(names), (), reading, limit)
    return runs.stack_tables([run for _, run in table.runs()])


@pytest.fixture(params=[read_files, read_in_runs])
def read(tmp_path, request):
    def read(content, name="t.csv", **reading):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        reader = request.param if files_of([path])[0].kind == "text" else read_files
        return reader([path], Reading(**reading))

    return read


def matrix(table, **options):
    whole = runs.TableRuns([[table].copy], Reading(skip_footer=0), (), runs.NO_LIMIT)
    return learning.learn(whole, learning.ColumnOptions(scale="none", **options))[0].X


VARIANTS = {
    "clean": text(),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "bars": text("|"),
    "decimal commas": text(";", lambda x: str(x).replace(".", ",")),
    "quoted decimal commas": text(",", lambda x: str(x).replace(".", ",")),
    "thousands commas": text(",", "{:,}".format),
    "thousands points": text(";", german),
    "thousands spaces": text(";", lambda x: german(x).replace(".", "\u202f")),
    "money": text(",", lambda x: f"(${-x:,})" if x < 0 else f"${x:,}"),
    "units": text(",", lambda x: f"{x} kg".replace("-", "−")),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "padded": text(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "stray spaces": text(";").replace(";", " ; "),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "empty rows": "\n" + text(end="\n,,\n \n"),
    "title": "Accounts, 2024\n\n" + text(";"),
    "export details": "Exported,2024-01-31\nRows,60\n" + text(),
    "separator line": "sep=;\n" + text(";"),
    "trailing separators": text(end=",\n"),
    "trailing separators below the header": text(end=",\n").replace(",\n", "\n", 1),
    **{name: text().encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, variant):
    table = read(VARIANTS[variant])
    assert table.cells.columns[:3] == HEADER
    assert set(table.cells["city"].str.strip_chars()) == set(LEVELS)
    np.testing.assert_array_equal(matrix(table), EXPECTED)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Genève Århus España O\u2019Brien"),
        ("cp1252", "Málaga °C"),
        ("cp1251", "Москва Новосибирск Екатеринбург Самара"),
        ("cp932", "東京都 大阪府 ほっかいどう おきなわ"),
    ],
)
def test_a_code_page_is_recognised_and_named(read, encoding, words):
    names = words.split() * 8
    table = read(
        "".join(f"{name},{i}\n" for i, name in enumerate(["town", *names])).encode(encoding),
        header_row=1,
    )
    assert table.cells["town"].to_list() == names
    assert "--encoding" in table.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_a_run_may_end_in_the_middle_of_a_letter(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("city,n\n" + "€€€€ Köln,1\n" * 200, encoding)
    for size in range(2000, 2020):
        table = data.read_files(files_of([tmp_path / "t.csv"]), (), Reading(), 12 * size).sample
        assert set(table.cells["city"]) == {"€€€€ Köln"}


def test_text_that_is_not_in_the_named_encoding_is_shown(read):
    with pytest.raises(ValueError, match=r"is not utf-8 at .*Besan.on.* --encoding"):
        read(text().encode("cp1252"), encoding="utf-8")


def test_the_encoding_can_be_named(read):
    assert read("a\nŁódź\n".encode("iso8859-2"), encoding="iso8859-2").cells[0, 0] == "Łódź"


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("1.5,2\n3,4.5\n5,1\n", ["column_1", "column_2"], 3),
        ("1.5  2\n3 4.5\n5 1\n", ["column_1", "column_2"], 3),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", ["column_1", "column_2", "column_3"], 2),
        ("country,2019,2020\nPeru,5,3\nChad,8,2\n", ["country", "2019", "2020"], 2),
        ("0,1,2\n0.5,0.1,9\n0.2,0.4,1\n", ["0", "1", "2"], 2),
        (",a,a\n0,1.5,2\n1,4,8\n", ["column_1", "a", "a_2"], 2),
        ("height\n1,5\n2,25\n3\n", ["height"], 3),
        ('size,n\n5" pipe,1\nrod,2\n', ["size", "n"], 2),
        ('note,n\n"two\nlines",1\nrod,2\n', ["note", "n"], 2),
    ],
)
def test_the_header_is_told_from_the_data(read, content, names, rows):
    table = read(content)
    assert (table.cells.columns, len(table.cells)) == (names, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n\n3,four\n5,6\n", 'row 4, column "b": "four" is not a number'),
        ("Title\n\na,b,c\n1,2,3\n3,4,1\n5,6 kg,1\n", 'row 6, column "b"'),
        ("a,b\n1,5k\n2,12k\n3,800\n", '"800" is not a number in k'),
        ("a,b\n1,$5\n2,$7\n3,€4\n", '"€4" is not a number in $'),
        ("a,b\n1,2\n3,inf\n", 'row 3, column "b": "inf" is infinite'),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ('a,b\n1,2\n3,"x\n6,7\n', "row 3: a quote"),
        ("a;b\n1;1.234\n2;5.678\n", "--decimal"),
        ("a,b\n1,2\n3,4\n5,1\n9,7\n", "row 5: the last row holds the totals"),
        ("," * 50_000 + "a\n1\n", "the limit is 50,000"),
        (b"PAR1 and no more", "not Parquet"),
        (b"PK\3\4 and no more", "not a workbook"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        matrix(read(content))


def test_options_settle_each_doubt(read):
    assert matrix(read("a;b\n1;1.234\n2;5.678\n", decimal=","))[:, 1].tolist() == [1234, 5678]
    assert len(read("n,a\nx,1\ny,5\nz,7\nTotal,13\n", skip_footer=1).cells) == 3
    assert len(read("n,a\nShell,1\nBP,5\nEni,7\nTotal,4\n").cells) == 4
    assert read("7,3\n1,2\n", header_row=1).cells.columns == ["7", "3"]


def test_a_stray_word_deep_in_a_long_file_is_found(read):
    rows = [f"{i % 97},{i % 89}" for i in range(30_000)]
    rows[23_456] = "5,oops"
    with pytest.raises(ValueError, match="row 23458"):
        matrix(read("a,b\n" + "\n".join(rows)))


def test_missing_values_and_percentages(read):
    spellings = ["", " ", "NA", "n/a", "#DIV/0!", "null", "NaN", "-", "?", "gone", "-999"]
    table = read("a,b,c\n7,3,50%\n" + "".join(f"1,{word},2.5 %\n" for word in spellings))
    numbers = cells.read_numbers(table, "b", ["Gone", "-999"])
    assert (np.isnan(numbers.values).sum(), len(numbers.strays)) == (len(spellings), 0)
    assert cells.read_numbers(table, "c").values[:2].tolist() == [0.5, 0.025]


def workbook(sheets):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "yyyy-mm-dd"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for (i, j), row in rows.items():
                sheet.write_row(i, j, row)
    return stream.getvalue()


def test_a_workbook_with_a_cover_a_title_and_numbers_as_text(read):
    rows = {(0, 1): ["Accounts"], (2, 1): [*HEADER, "when"]}
    for i, (balance, city, spend) in enumerate(zip(BALANCE, CITY, SPEND, strict=True)):
        rows[i + 3, 1] = [balance, city, str(spend) if i % 2 else spend, datetime.date(2024, 1, 2)]
    content = workbook({"Cover": {(0, 0): ["Confidential"]}, "Data": rows})
    table = read(content, "t.xlsx")
    np.testing.assert_array_equal(matrix(table), EXPECTED)
    assert table.place(0)[1] == 4
    with pytest.raises(ValueError, match='no sheet "Nope"'):
        read(content, "t.xlsx", sheet="Nope")


def test_a_workbook_keeps_times_beside_midnights(read):
    times = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 2, 6)]
    rows = {(i, 0): row for i, row in enumerate([["when", "x"], [times[0], 1], [times[1], 2]])}
    assert read(workbook({"Data": rows}), "t.xlsx").cells["when"].to_list() == times


def test_a_cell_in_a_far_corner_is_refused(read):
    with pytest.raises(ValueError, match="XFD1000001"):
        read(workbook({"Data": {(0, 0): [1], (1_000_000, 16_383): [2]}}), "t.xlsx")


def test_files_are_joined_by_column_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("B;A\n4;3\nx;5\n")
    pl.DataFrame({"a": [7.5], "b": [8]}).write_parquet(tmp_path / "3.parquet")
    table = read_files([tmp_path / "*"], Reading())
    assert matrix(table, missing=["x"]).tolist() == [[1, 2], [3, 4], [5, 4], [7.5, 8]]
    with pytest.raises(ValueError, match=r"2\.csv, row 3"):
        matrix(table)
    (tmp_path / "4.csv").write_text("a,b,c\n1,2,3\n")
    with pytest.raises(ValueError, match='no column "c"'):
        read_files([tmp_path / "*"], Reading())


def test_arrays(read):
    def saved(save, array):
        stream = io.BytesIO()
        save(stream, array)
        return stream.getvalue()

    np.testing.assert_array_equal(read(saved(np.save, EXPECTED), "t.npy"), EXPECTED)
    np.testing.assert_array_equal(read(saved(np.savez, EXPECTED), "t.npz"), EXPECTED)
    stored = read(saved(sparse.save_npz, sparse.csc_matrix(EXPECTED)), "t.npz")
    np.testing.assert_array_equal(stored.toarray(), EXPECTED)
    with pytest.raises(ValueError, match="cut short: it ends in row 59 of 60"):
        read(saved(np.save, EXPECTED)[:-9], "t.npy")
    with pytest.raises(ValueError, match="Python objects"):
        read(saved(np.save, np.array([{}])), "t.npy")
