import io
import unicodedata

import pandas as pd
import pytest

from pyg_fairhet.datasets import read_table
from tests.tables.samples import EDGES, NODES, assert_same, read

MESS = {
    "semicolons and decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "thousands": lambda t: t.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs": lambda t: t.replace(",", "\t"),
    "byte-order mark": lambda t: t.encode("utf-8-sig"),
    "UTF-16": lambda t: t.encode("utf-16"),
    "Windows line ends": lambda t: t.replace("\n", "\r\n"),
    "old Mac line ends": lambda t: t.replace("\n", "\r"),
    "one decomposed accent": lambda t: t.replace("zoë,F", unicodedata.normalize("NFD", "zoë,F")),
    "spaces": lambda t: t.replace(",", " , ").replace("\n", "\u00a0\n"),
    "letter case": lambda t: t.replace("sex", "SEX").replace("di,Male", "di,MALE"),
    "empty rows": lambda t: t.replace("\n", "\n\n  \n", 2) + ",\n,,,,\n",
    "title": lambda t: "Clients\n\n" + t,
    "padded title": lambda t: "Clients" + "," * t.split()[0].count(",") + "\n" + t,
    "trailing delimiters": lambda t: t.replace("\n", ",\n"),
    "no last line end": str.rstrip,
    "NA": lambda t: t.replace(",,Zürich,", ",NA,Zürich,n/a"),
}


@pytest.mark.parametrize("mess", MESS)
def test_files_as_people_save_them(mess):
    assert_same(read(MESS[mess](NODES), MESS[mess](EDGES)), read())


def test_options_settle_what_a_message_asks():
    assert_same(read(NODES.encode("cp1252"), EDGES.encode("cp1252"), encoding="cp1252"), read())
    assert_same(read("a,b,c,d,e\n" + NODES, "x,y\n" + EDGES, skip_rows=1, edge_skip_rows=1), read())
    assert_same(read(NODES.replace(",", ":"), EDGES.replace(",", ":"), delimiter=":"), read())
    assert_same(read(NODES.replace(",,", ",999,"), missing="999"), read())


def test_a_messy_german_equals_the_clean_one(real_root):
    raw = real_root("fair") / "german/raw"
    frame = pd.read_csv(raw / "german.csv")
    frame["LoanAmount"] = [f"{v:,.2f} €".translate({44: ".", 46: ","}) for v in frame["LoanAmount"]]
    frame.loc[::7, "Gender"] = frame["Gender"].str.upper() + " "
    text = "Kredite 1994\r\n\r\n" + frame.to_csv(sep=";", index=False, lineterminator="\r\n")
    clean, messy = (
        read_table(nodes, raw / "german_edges.txt", sens="gender", label="GoodCustomer")
        for nodes in (raw / "german.csv", io.BytesIO(f"{text};;;\r\n".encode("utf-8-sig")))
    )
    assert_same(messy, clean)
