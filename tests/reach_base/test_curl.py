import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base.problems import InvalidInput
from reach_base.text.curl import MAX_LENGTH, parse_curl, split_words

BODY = '{"note":"it\'s 5% & 好"}'
COPIES = {
    "docs": '$ curl -sS -XPOST "https://crm.example/notes?a=1&b=2" \\\r\n -H "X-Key: k" '
    '-d "{\\"note\\":\\"it\'s 5% & 好\\"}" | jq .',
    "browser": "curl 'https://crm.example/notes?a=1&b=2' \\\n  -H 'X-Key: k' \\\n"
    '  --data-raw $\'{"note":"it\\\'s 5% & \\u597d"}\' \\\n  --compressed',
    "cmd": 'curl ^"https://crm.example/notes?a=1^&b=2^" ^\r\n  -H ^"X-Key: k^" ^\r\n'
    '  --data-raw ^"^{^\\^"note^\\^":^\\^"it\'s 5^% ^& 好^\\^"^}^"',
    "cmd, doubled quotes": 'curl "https://crm.example/notes?a=1&b=2" -H "X-Key: k" -d "{""note"":""it\'s 5% & 好""}"',
    "powershell": "curl.exe 'https://crm.example/notes?a=1&b=2' `\n -H \"X-Key: k\" `\n"
    " -d '{\"note\":\"it''s 5% & 好\"}'",
}


@pytest.mark.parametrize("source", COPIES)
def test_every_way_of_copying_gives_the_same_request(source):
    request = parse_curl(COPIES[source])
    assert (request.method, request.origin, request.path) == ("POST", "https://crm.example", "/notes")
    assert (request.query, request.headers, request.body) == ([("a", "1"), ("b", "2")], [("X-Key", "k")], BODY)


def test_get_moves_the_data_to_the_query_and_a_url_may_hold_the_user():
    request = parse_curl("curl -G --data-urlencode 'q=a&b c' -d n=1 http://bo:p%40ss@crm.example:81/find")
    assert (request.method, request.query, request.body) == ("GET", [("q", "a&b c"), ("n", "1")], None)
    assert (request.origin, request.user) == ("http://crm.example:81", "bo:p@ss")


@pytest.mark.parametrize("option", ["-d @{}", "--json @{}", "-H @{}", "-T {}", "--data-urlencode a@{}", "-F a=@{}"])
def test_no_file_is_read(option, tmp_path):
    (file := tmp_path / "body").write_text("private")
    request = parse_curl(f"curl http://crm.example {option.format(file)}")
    assert "private" not in str(vars(request))
    assert request.names_file or request.parts == [("a", None)]


def test_nothing_is_expanded():
    assert parse_curl('curl http://crm.example -d "a=$(echo 1)$HOME"; echo 2').body == "a=$(echo 1)$HOME"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("wget http://crm.example", "must start with curl"),
        ("curl http://crm.example -H 'X-Key: hush", "never closed"),
        ("curl http://crm.example -H X-Key: hush", "exactly one URL"),
        ("curl -K hush http://crm.example", "-K"),
        ("curl http://crm.example -u", "value of -u"),
        ("curl file:///hush", "http or https"),
        ("curl $HOST/hush", "not a variable"),
        ("curl http://crm.example -d $'hush\\0'", "NUL"),
        pytest.param("curl " + "h" * MAX_LENGTH, "longer than", id="long"),
    ],
)
def test_a_refusal_names_the_cause_and_quotes_no_value(command, cause):
    with pytest.raises(InvalidInput, match=cause) as caught:
        parse_curl(command)
    assert "hush" not in str(caught.value)


@given(st.lists(st.text("ab '\"\\$|;#&\n好"), max_size=5))
def test_quoted_words_come_back(words):
    assert split_words(shlex.join(["curl", *words])) == ["curl", *words]


@given(st.lists(st.sampled_from([*"'\"\\^`$\n @=:[", " -H ", " -d ", " -u", " --json ", "http://a", "\\x"])))
def test_anything_is_read_or_refused(pieces):
    try:
        request = parse_curl("curl " + "".join(pieces))
    except InvalidInput:
        return
    assert request.origin.startswith("http")
