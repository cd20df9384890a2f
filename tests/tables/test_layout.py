"""Exports as programs and offices write them. Each is read whole, and a few rows at a time."""

import datetime
import io
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import suremeans
from suremeans.cli.main import main
from suremeans.inputs.paths import InputFile, expand
from suremeans.inputs.tables import formats, runs
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.table import NoRowsError

rng = np.random.default_rng(0)
X, Y = rng.integers(100, 900, 30).tolist(), rng.uniform(1, 9, 30).round(2).tolist()
ROWS = [[f"Town{i}", str(x), str(y)] for i, (x, y) in enumerate(zip(X, Y, strict=True))]
NAMES, UNNAMED = ["name", "x", "y"], ["column_1", "column_2", "column_3"]
SUMS = f"{sum(X)},{sum(Y):.2f}"


def lines(rows=ROWS, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


HEADER, BODY = lines([NAMES]), lines()


@pytest.fixture(params=[runs.NO_LIMIT, 12 * 1500], ids=["whole", "in runs"])
def read(tmp_path, request):
    def read(content, name="t.csv", **reading):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = formats.from_files([InputFile(str(path))], Reading(**reading), (), request.param)
        whole = runs.stack_tables([run for _, run in table.runs()])
        assert whole.notes == table.sample.notes
        return whole

    return read


def rows_of(table):
    return [[cell or "" for cell in row] for row in table.cells.rows()]


def notes_of(table):
    return " ".join(table.notes)


TOPS = {
    "codes above labels": (
        "GEO,e1,e2\nPlace,Old,New\n",
        ["GEO Place", "e1 Old", "e2 New"],
        "the header is rows 1-2",
    ),
    "Qualtrics": (
        'ResponseId,Q1,Q2\nResponse ID,Age?,Pay?\n"{""Id"":""r""}","{""Id"":""1""}","{""Id"":2}"\n',
        ["ResponseId", "Q1 Age?", "Q2 Pay?"],
        "rows 1-3",
    ),
    "units": (HEADER + ",kg,m/s\n", ["name", "x kg", "y m/s"], "rows 1-2"),
    "units in brackets": (HEADER + "-,[kg],[-]\n", ["name", "x [kg]", "y [-]"], "rows 1-2"),
    "one unit": (HEADER + ",kg,\n", ["name", "x kg", "y"], "rows 1-2"),
    "a rule": (HEADER + "----,-,--\n", NAMES, "rows 1-2"),
    "merged cells": ("name,Sales,\n,Q1,Q2\n", ["name", "Sales Q1", "Sales Q2"], "rows 1-2"),
    "merged over years": (
        "Report\n,Sales,\n,2019,2020\n",
        ["column_1", "Sales 2019", "Sales 2020"],
        "rows 2-3; skipped row 1",
    ),
    "pandas' levels": (
        ",pay,pay\n,mean,max\nname,,\n",
        ["name", "pay mean", "pay max"],
        "rows 1-3",
    ),
    "details above years": (
        "Source,An office\nUpdated,2024-01-02\n\nname,2020,2019\n",
        ["name", "2020", "2019"],
        "row 4; skipped rows 1-2",
    ),
    "a small table above": (
        "station,north,east\nKew,51.4,0.3\n\n" + HEADER,
        NAMES,
        "row 4; skipped rows 1-2",
    ),
    "old years": ("name,1850,1990\n", ["name", "1850", "1990"], "row 1"),
    "Eurostat's sheets": (
        "TIME,2019,2020\nGEO,,\n",
        ["TIME GEO", "2019", "2020"],
        "rows 1-2",
    ),
    "long comments": ("# a, b, c; d\n" * 150 + HEADER, NAMES, "row 151; skipped rows 1-150"),
    "comments and no header": ("# made by hand\n# in 2020\n", UNNAMED, "skipped rows 1-2"),
    "a name that is a hash": ("#,x,y\n", ["#", "x", "y"], ""),
}


@pytest.mark.parametrize("case", TOPS)
def test_the_header_is_every_row_above_the_data(read, case):
    top, names, note = TOPS[case]
    table = read(top + BODY)
    assert (table.cells.columns, rows_of(table)) == (names, ROWS)
    assert note in notes_of(table)


@pytest.mark.parametrize(
    "row",
    [
        "Ulm,12x,3",
        "Ulm,12x,<3",
        "Ulm,oops,",
        "Ulm,NA,NA",
        "Ulm,,",
        ",5,",
        "Ulm,2019,2020",
        "Total War,3,4",
    ],
)
def test_a_first_or_last_row_with_a_slip_or_gaps_is_data(read, row):
    for body in f"{row}\n{BODY}", f"{BODY}{row}\n":
        table = read(HEADER + body)
        assert (table.cells.columns, len(table.cells)) == (NAMES, 31)


def answers(n):
    return rng.choice(["Agree", "Neutral", "Disagree"], (n, 3)).tolist()


def test_a_survey_has_its_questions_in_two_rows(read):
    rows = [[str(5000 + 7 * i), *row] for i, row in enumerate(answers(30))]
    table = read("Respondent,Team,Rate us,\n,Response,Price,Speed\n" + lines(rows))
    assert table.cells.columns == ["Respondent", "Team Response", "Rate us Price", "Rate us Speed"]
    assert rows_of(table) == rows


def test_tables_of_text(read):
    rows = answers(30)
    assert rows_of(read(HEADER + lines(rows))) == rows
    assert rows_of(read(lines(rows))) == rows
    assert read("a,b\nrare,odd\n" + lines(row[1:] for row in rows)).cells.shape == (31, 2)
    assert rows_of(read(HEADER + "Why?,How?,When?\n" + lines(rows))) == rows
    assert rows_of(read((HEADER + lines(rows)) * 2 + "\nThank you\n")) == rows * 2
    assert read(pd.DataFrame(rows, columns=NAMES).to_csv()).cells.columns == ["column_1", *NAMES]
    people = pd.DataFrame({"who": [f"P{i}" for i in range(9)], "what": list("abcdefghi")})
    assert read(people.to_csv()).cells.shape == (9, 3)
    sorted_rows = [["vaccine", "well"]] * 120 + [["placebo", "ill"]]
    assert rows_of(read(lines(sorted_rows))) == sorted_rows
    ticks = [["Tea", "Milk"], ["Tea", ""], ["", "Milk"]] * 5
    assert rows_of(read("Tea,Milk\n" + lines(ticks))) == ticks


ENDS = {
    "remarks": (",,\n,,\nData from database: Made up,,\nLast Updated: 01/02/2024,,\n", "34-35"),
    "no gap": ("Source: an office\n(1) Provisional\n", "32-33"),
    "a sentence": ("All figures are made up\n", "32"),
    "unquoted commas": ("Made by Ann, Bob, Cy, Di and Ed\n", "32"),
    "a legend": ("\nFlags\ne,estimated\n1,provisional\nRows,30\n", "33-36"),
    "a source in two cells": ("Source,An office\n", "32"),
    "a count": ("(30 rows)\n", "32"),
    "junk": (",,;;;\n" * 300, "32-331"),
    "a total": (f"Total,{SUMS}\n", "32"),
    "a total and more": (f"Grand Total,{SUMS}\nAverage,500,5\nMax,900,9\n\n* Made up\n", "32-34"),
    "a total set apart": ("\nTOTAL,1,2\n", "33"),
}


@pytest.mark.parametrize("case", ENDS)
def test_the_footer_is_every_row_below_the_data(read, case):
    end, numbers = ENDS[case]
    table = read(HEADER + BODY + end)
    assert rows_of(table) == ROWS
    assert re.search(f"at the end: rows? {numbers}", notes_of(table))


def test_totals_are_found_anywhere(read):
    groups = [
        lines(ROWS[i:j]) + f"East Total,{sum(X[i:j])},{sum(Y[i:j]):.2f}\n"
        for i, j in [(0, 10), (10, 12), (12, 30)]
    ]
    content = HEADER + "".join(groups) + f"Grand Total,{SUMS}\n"
    table = read(content)
    assert rows_of(table) == ROWS
    assert "totals in rows 12, 15" in notes_of(table)
    assert len(read(content, skip_footer=0).cells) == 34
    for first in f"World,{SUMS}", "Total,99999,999":
        assert rows_of(read(f"{HEADER}{first}\n{BODY}")) == ROWS
    assert "used row 32 as data" in notes_of(read(f"{HEADER}{BODY}Total,3,4\n"))


def test_a_level_called_total_is_data(read):
    signs = rng.integers(-2, 3, (100, 2)).astype(str).tolist()
    rows = [["Total" if i % 9 == 4 else "Part", *row] for i, row in enumerate(signs)]
    assert rows_of(read(HEADER + lines(rows))) == rows


@pytest.mark.parametrize("level", ["Average", "Total", "Population, total", "Notes"])
def test_a_level_that_a_sorted_table_starts_or_ends_in_is_data(read, level):
    rows = [["Poor", x, y] for _, x, y in ROWS * 4] + [[level, x + "000", x] for _, x, _ in ROWS]
    rows[-1][1:] = rows[-3][1:] = "", ""
    for order in rows, rows[::-1]:
        assert rows_of(read(HEADER + lines([f'"{a}"', x, y] for a, x, y in order))) == order


def test_a_last_row_called_average_must_hold_the_means(read):
    assert rows_of(read(f"{HEADER}{BODY}Average,{np.mean(X):.0f},{np.mean(Y):.1f}\n")) == ROWS
    assert rows_of(read(f"{HEADER}{BODY}Average,120,8.5\n")) == [*ROWS, ["Average", "120", "8.5"]]


def test_a_total_with_no_label_gets_advice_that_works(read):
    content = f"{HEADER}{BODY}World,{SUMS}\n\nSource: an office\nMade up\n"
    with pytest.raises(ValueError, match=r"(?s)row 32: .*footer 3 to leave.*footer 2 if it is"):
        read(content)
    assert rows_of(read(content, skip_footer=3)) == ROWS
    assert len(read(content, skip_footer=2).cells) == 31


def test_options_decide_alone(read):
    table = read(f"{HEADER},kg,m\n{BODY}a,b,c,d,e\n", header_row=1, skip_footer=1)
    assert (table.cells.columns, len(table.cells)) == (NAMES, 31)


@pytest.mark.parametrize("top", [HEADER, "name,2019,2020\n", "\ufeff" + HEADER + ",kg,m\n"])
def test_files_that_were_joined_end_to_end(read, top):
    table = read((top + BODY) * 3)
    assert rows_of(table) == ROWS * 3
    assert "the header again in rows" in notes_of(table)


QUOTED = [[f'"{name}"', x, y] for name, x, y in ROWS]
SPACED = {
    "aligned": "".join(f"  {name:8}{x:>5}{y:>7}  \n" for name, x, y in [NAMES, *ROWS]),
    "a tab among spaces": "".join(f"{name}\t{x}   {y}\n" for name, x, y in [NAMES, *QUOTED]),
    "doubled tabs": lines([NAMES, *ROWS], "\t").replace("Town7\t", "Town7\t\t"),
    "a header in a comment": "# Made up for this test\n# name x y\n#\n" + lines(ROWS, " "),
    "a title and a remark": f"Towns\n\n{lines([NAMES, *ROWS], ' ')}\nMade up for this test\n",
    "Hive": lines([NAMES, *ROWS], "\1"),
    "declared": "sep=^\n" + lines([NAMES, *ROWS], "^"),
}


@pytest.mark.parametrize("case", SPACED)
def test_separators(read, case):
    table = read(SPACED[case])
    assert (table.cells.columns, rows_of(table)) == (NAMES, ROWS)


def test_a_comma_in_quotes_parts_nothing(read):
    rows = [[f"{name}, Ohio", x, y] for name, x, y in ROWS]
    assert rows_of(read(lines([NAMES, *([x, y, f'"{a}"'] for a, x, y in rows)], " "))) == [
        [x, y, name] for name, x, y in rows
    ]
    assert read("spray,n\n" + '"2,4-D",\nnone,3\nlime,4\n' * 3).cells.shape == (9, 2)


def test_a_cell_of_many_lines_does_not_decide_the_separator(read):
    frame = pd.DataFrame({"n": X[:9], "v": list(rng.normal(size=(9, 900)))})
    assert read(frame.to_csv(index=False)).cells.shape == (9, 2)


def test_tabs_keep_empty_cells_and_spaces(read):
    rows = [[f"Town {i}", "" if i == 7 else f"1 {x}", y] for i, (_, x, y) in enumerate(ROWS)]
    assert rows_of(read(lines([NAMES, *rows], "\t"))) == rows
    assert rows_of(read(lines(rows, "\t"))) == rows


@pytest.mark.parametrize("cell", ["5 kg", "Ann Lee", "2024-01-02 10:00", '"Lee, Ann"', '"1,5"'])
def test_one_column_stays_one(read, cell):
    assert read("x\n" + f"{cell}\n" * 9).cells.shape == (9, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BODY.replace("Town7,", "Town7,,"), "row 8 has 4 cells, but the others have 3"),
        (lines(ROWS * 4 + [["a", "", "1", "2"]], "\t"), "row 121 has 4 .* --separator space"),
        (lines(ROWS, " ").replace(f"Town7 {X[7]}", "Town7"), "row 8 has 2 cells"),
        (HEADER + "".join(f"T{i},{i},1,75\n" for i in range(9)), "row 2 has 4 cells"),
        ('"name,""x"",""y"""\n' + '"a,""1"",""2"""\n' * 9, "each line is one quoted cell"),
        ("".join(f'"{line}";;\n' for line in (HEADER + BODY).split()), "one quoted cell"),
        (HEADER + '"a,""1"",2"\n' * 3 + BODY, "a line such as .* is one quoted cell"),
        (b"\x1f\x8b\x08\0\0\0\0\0" + bytes(range(256)), "is not CSV"),
    ],
    ids=range(8),
)
def test_cells_are_never_shifted(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("separator", " \t,;")
def test_the_first_cell_names_the_row_under_a_short_header(read, separator):
    table = read(lines([['"x"', '"y"'], *QUOTED], separator))
    assert (table.headers, table.index, rows_of(table)) == (("", "x", "y"), ("column_1",), ROWS)


@pytest.mark.parametrize("header", [",y", ",0", "name,2024"])
def test_one_measure_beside_the_names(read, header):
    rows = [[name, y] for name, _, y in ROWS]
    table = read(f"{header}\n" + lines(rows))
    assert (",".join(table.headers), rows_of(table)) == (header, rows)


def test_a_report_in_a_workbook(read):
    day, stream = datetime.date(2024, 1, 2), io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "Sales by day")
        sheet.merge_range(2, 0, 3, 0, "day")
        sheet.merge_range(2, 1, 2, 2, "Sales")
        sheet.write_row(3, 1, ["East", "West"])
        for i, row in enumerate([[None, "kg", "m"], *zip([day] * 30, X, Y, strict=True)]):
            sheet.write_row(4 + i, 0, row)
        sheet.write_row(35, 0, ["Total", sum(X), sum(Y)])
        sheet.write(37, 0, "Made up")
        sheet.write_blank(1_048_575, 200, None, book.add_format({"bold": True}))
    table = read(stream.getvalue(), "t.xlsx")
    expected = {"day": [day] * 30, "Sales East kg": X, "Sales West m": Y}
    assert table.cells.to_dict(as_series=False) == expected


def test_arff(read):
    header = (
        "% Plants\n@RELATION plants\n@attribute\t'leaf length' REAL\n@attribute n integer\n"
        "@attribute kind {'a b', c}\n@attribute note string\n"
        '@attribute seen date "yyyy-MM-dd HH:mm"\n@data\n'
    )
    data = "1.50,2,'a b','it\\'s, né','2024-01-02 10:00'\n% none\n?,3,c,x,?\n"
    assert read(header + data, "plants").cells.to_dict(as_series=False) == {
        "leaf length": ["1.50", None],
        "n": ["2", "3"],
        "kind": ["a b", "c"],
        "note": ["it's, né", "x"],
        "seen": ["2024-01-02 10:00", None],
    }
    assert read(header + "{1 7, 3 x}\n", "t.arff").cells.row(0)[:4] == ("0", "7", "a b", "x")
    assert read(header.replace("\n", "\r") + "{1 7, 3 x}\r", "t.arff").cells.row(0)[1] == "7"
    with pytest.raises(ValueError, match=r"cannot be read as ARFF.* line 9"):
        read(header + "1,2\n", "t.arff")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Müller"),
        ("cp1252", "Pérez Václav £x"),
        ("cp1252", "µg/m³ °C"),
        ("cp1250", "Łódź Wrocław Kraków"),
        ("cp1251", "город Пермь Москва"),
        ("cp1253", "Αθήνα Πάτρα"),
        ("cp1254", "şehir yaş İzmir İstanbul"),
        ("gbk", "北京 上海 广州"),
        ("cp949", "서울 부산 도시"),
    ],
)
def test_a_few_words_far_down_tell_the_code_page(read, encoding, words):
    names = ["plain" * 5000] * 3 + words.split()
    table = read(lines([["name", "x"], *([name, "1"] for name in names)]).encode(encoding))
    assert table.cells["name"].to_list() == names


@pytest.mark.parametrize(
    "content", ["a,b\nKöln,1\nGenève,2\n".encode() + b"\xe9,3\n", b"a,b\n\x81\x8d\x8f\x90,1\n"]
)
def test_doubtful_text_is_not_garbled(read, content):
    with pytest.raises(ValueError, match="--encoding"):
        read(content)


@pytest.mark.parametrize("header", ["x^2,y", "PAR1,PAR2", "^a$,y", "^.*$,*", "a\0b,y"])
def test_any_header_comes_back_as_typed(tmp_path, header):
    path, out = tmp_path / "t.csv", tmp_path / "out.csv"
    path.write_text(f"{header}\n" + lines(row[1:] for row in ROWS))
    assert main(["fit", str(path), "-k", "2", "--effort", "textbook", "--out", str(out)]) == 0
    assert out.read_text().startswith(f"{header},cluster,distance\n")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_empty_parts_and_markers_are_passed_over(tmp_path, capsys, suffix):
    frame = pl.DataFrame({"x": X, "y": Y})
    for number, part in enumerate([frame[:0], frame[:10], frame[:0], frame[10:]]):
        getattr(part, f"write_{suffix}")(tmp_path / f"part-{number}.{suffix}")
    (tmp_path / f"part-4.{suffix}").touch()
    for name in "_SUCCESS", "_metadata", "part-1.crc":
        (tmp_path / name).write_bytes(b"\0\1")
    assert len(suremeans.fit_table(str(tmp_path / "*"), 2, effort="textbook").labels) == 30
    names = sorted(map(str, tmp_path.iterdir()))  # as a shell gives them
    assert main(["fit", *names, "-k", "2", "--effort", "textbook", "--json"]) == 0
    assert "2 files with no rows" in json.dumps(capsys.readouterr())
    empty = map(InputFile, expand([str(tmp_path / "part-[024].*")]))
    with pytest.raises(NoRowsError, match=r"part-0.* no rows.* any other"):
        formats.from_files(list(empty), None, (), runs.NO_LIMIT)
