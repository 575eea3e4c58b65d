from wmaudit.errors import first_line


def test_a_cause_is_one_line_and_never_empty():
    assert first_line(OSError("\nno such model\nsee the docs")) == "no such model"
    assert first_line(OSError()) == "OSError"
