import io

import pytest

from shiponce.client import InvalidArgument
from shiponce.envfile import read_env

CLEAN = 'NAME=Zoë\nKEY="one\ntwo"\nHOME_AS_WRITTEN=${HOME}\nEMPTY=\n'


def read(text):
    return read_env(io.BytesIO(text if isinstance(text, bytes) else text.encode()), ".env")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        f"\n  \n# a comment\n{CLEAN}\n\n",
        CLEAN.replace("NAME=Zoë", "  export NAME = 'Zoë'  # hers"),
        CLEAN + "NAME=Zoë",
    ],
)
def test_a_file_as_people_save_it(text):
    assert read(text) == {"NAME": "Zoë", "KEY": "one\ntwo", "HOME_AS_WRITTEN": "${HOME}", "EMPTY": ""}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('A=1\n\n\nB="hush', "Line 4 of .env is not NAME=value"),
        ("A=1\r\nhush\r\n", "Line 2 of .env is not NAME=value"),
        ("A: hush", "Line 1 of .env is not NAME=value"),
        ("KEY=-----BEGIN\nhush+hush==", "Line 2 of .env has a bad name"),
        ("A=\u201chush\u201d", "Line 1 of .env has its value in curly quotes"),
        ("A=hush\nA=hush2", "Line 2 of .env gives A another value than line 1"),
        ("A=hush".encode("utf-16"), "not UTF-8"),
        ("A=hush".encode("utf-16-le"), "not UTF-8"),
        ("A=hushé".encode("cp1252"), "not UTF-8"),
        pytest.param("A=" + "hush" * 300_000, "larger than 1 MiB", id="huge"),
    ],
)
def test_an_error_names_the_line_and_never_its_value(text, message):
    with pytest.raises(InvalidArgument, match=message) as error:
        read(text)
    assert "hush" not in str(error.value)


@pytest.mark.parametrize(
    "path", [r"C:\temp\bin", r"C:\Users\new", r".\reports", r"%HOME%\notes", r"tools\bin", r"\\server\share", "D:\\a\\"]
)
def test_a_windows_path_is_never_changed_and_the_advice_works(path):
    with pytest.raises(InvalidArgument, match=r"Line 1 of \.env"):
        read(f'A="{path}"\nB="x"\n')
    doubled = path.replace("\\", "\\\\")
    assert read(f'A={path}\nB="{doubled}"\n') == {"A": path, "B": path}


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        (r'"BEGIN\r\nkey\nEND"', "BEGIN\r\nkey\nEND"),
        (r'"{\"name\": \"\u00e9\"}"', r'{"name": "\u00e9"}'),
        (r'"C:\Users\Public"', r"C:\Users\Public"),
        (r"'C:\temp\new'", r"C:\temp\new"),
        ('"a\tb"', "a\tb"),
    ],
)
def test_a_backslash_with_one_meaning_is_accepted(typed, value):
    assert read(f"A={typed}") == {"A": value}
