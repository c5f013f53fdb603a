import pytest

from kithrec.cli.messages import translate_parameters


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("See `time_format`.", "See --time-format."),
        ("Pass `time_format='%d/%m/%Y %H'`.", "Pass --time-format '%d/%m/%Y %H'."),
        ("Pass `skip_bad_rows=True`.", "Pass --skip-bad-rows."),
        ("Pass `mutual_links=False`.", "Pass --no-mutual-links."),
        ("Pass `scale=(-1, 5)` or `scale=(LOW, HIGH)`.", "Pass --scale -1 5 or --scale LOW HIGH."),
        ("Pass `columns={'kind': None, 'user': 2}`.", "Pass --columns kind=,user=2."),
        ("Pass `columns={'kind': NAME}`.", "Pass --columns kind=NAME."),
        ("Pass `readmit=['a b', 'c']`.", "Pass --readmit 'a b' --readmit c."),
        ("A user's row has `weights`, as in 'x'.", "A user's row has --weight, as in 'x'."),
    ],
)
def test_parameters_become_flags(message, expected):
    assert translate_parameters(message) == expected


@pytest.mark.parametrize("message", ["Unknown item 'The `scale` of it'.", "Use `blend` instead."])
def test_user_text_and_other_names_are_unchanged(message):
    assert translate_parameters(message) == message
