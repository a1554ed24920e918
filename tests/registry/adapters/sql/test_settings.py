import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base.problems import InvalidInput
from reach_base.schemas import Schema
from registry.adapters import adapter_class
from registry.adapters.base import Login
from registry.adapters.sql import SqlAdapter
from registry.adapters.sql.statement import parse


def url_problems(url):
    return "\n".join(map(str, SqlAdapter.check_service({"url": url})))


def statement_problems(statement, *declared, schema=None):
    schema = schema or {"properties": {name: {} for name in declared}}
    return "\n".join(map(str, SqlAdapter.check_endpoint({"statement": statement}, schema)))


def test_is_registered_with_schemas_that_a_form_can_be_made_from():
    adapter = adapter_class("sql")
    for schema in (adapter.service_schema, adapter.endpoint_schema, adapter.credential_schemas["basic"]):
        assert all(field["title"] and field["description"] for field in schema["properties"].values())
    assert Schema(adapter.endpoint_schema).problems({"statement": "SELECT 1", "max_rows": 0})
    assert adapter.default_action({"statement": "SELECT 1"}) == "write"


@pytest.mark.parametrize(
    ("url", "address", "touches_host"),
    [
        ("postgresql://app@DB.internal/shop", "postgresql://db.internal:5432", False),
        ("postgres://10.0.0.5:6432/shop?sslmode=require", "postgresql://10.0.0.5:6432 with sslmode require", False),
        ("postgresql://[::1]/shop?sslrootcert=system", "postgresql://[::1]:5432 with sslmode verify-full", False),
        ("postgresql://db/shop?sslrootcert=/etc/ca.pem", "postgresql://db:5432 with sslmode verify-full", True),
        ("postgresql://db/shop?sslcert=/a&sslkey=/b", "postgresql://db:5432", True),
        ("mariadb://app@DB/shop?sslrootcert=system", "mysql://db:3306 with sslmode verify-full", False),
        ("mysql://db:3307/shop?sslrootcert=/etc/ca.pem", "mysql://db:3307 with sslmode verify-full", True),
        ("sqlite:////srv/stock.db", "sqlite:////srv/stock.db", True),
    ],
)
def test_a_url_says_where_the_credential_goes_and_whether_it_names_host_files(url, address, touches_host):
    assert not url_problems(url)
    assert SqlAdapter.addresses({"url": url}) == [address]
    assert SqlAdapter.touches_host({"url": url}) is touches_host


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hunter2@db/shop",
        "postgresql://app:hun/ter2@db/shop",
        "postgresql://app@db/shop?password=hunter2",
        "postgresql://app@db/shop?pass%77ord=hunter2",
        "postgresql://app@db/shop?sslpassword=hunter2",
        "postgresql://db?password=hunter2@x/shop",
        "mysql://app:hunter2@db/shop",
        "mssql+pyodbc:///?odbc_connect=UID%3Dapp%3BPWD%3Dhunter2",
    ],
)
def test_a_password_in_the_url_is_refused_without_being_quoted(url):
    assert "store it as a credential" in url_problems(url)
    assert "ter2" not in url_problems(url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *((f"postgresql://db/shop?{name}=x", "not allowed") for name in ("host", "hostaddr", "port", "dbname")),
        *((f"postgresql://db/shop?{name}=x", "not allowed") for name in ("service", "passfile", "sslkeylogfile")),
        ("postgresql:///shop", "must name one host"),
        ("postgresql://%2Fvar%2Frun/shop", "must name one host"),
        ("postgresql://a,b/shop", "must name one host"),
        ("postgresql://app@[/run]/shop", "must name one host"),
        ("postgresql://169.254.0.7/shop", "link-local"),
        ("postgresql://[fe80::1]/shop", "link-local"),
        ("postgresql://db:99999/shop", "port"),
        ("postgresql://db:x/shop", "must look like"),
        ("postgresql://db", "must name a database"),
        ("postgresql://db/shop%00x", "control characters"),
        ("postgresql://db/shop?options=a%00b", "control characters"),
        ("postgresql://db/shop?sslmode=yes", "must set sslmode to one of"),
        ("postgresql://db/shop?sslmode=require&sslmode=disable", "twice"),
        *((f"mysql://db/shop?{name}=x", "not allowed") for name in ("local_infile", "read_default_file", "host")),
        ("mysql:///shop", "must name one host"),
        ("mariadb://169.254.0.7/shop", "link-local"),
        ("mysql://db/shop?sslmode=require&sslrootcert=system", "only sslmode=verify-full"),
        ("mysql+mysqldb://db/shop", "must start with mysql://"),
        ("nonesuch://db/shop", "an installed SQLAlchemy dialect"),
        ("a+b+c://db/shop", "an installed SQLAlchemy dialect"),
        ("mssql+pymssql://db/shop", "driver that is not installed"),
        ("mssql+aioodbc://db/shop", "asynchronous"),
        ("oracle://169.254.0.7/shop", "link-local"),
        ("sqlite:///stock.db", "absolute path"),
        ("sqlite://", "absolute path"),
        ("sqlite:///:memory:", "absolute path"),
        ("sqlite:////srv/stock.db?mode=rwc", "no options"),
        ("stock", "must look like"),
    ],
)
def test_a_url_that_is_unusable_or_could_lead_elsewhere_is_refused(url, cause):
    assert cause in url_problems(url)


@pytest.mark.parametrize(
    ("statement", "declared", "cause"),
    [
        ("SELECT :skus", ["sku"], "uses :skus, which input_schema does not declare; did you mean 'sku'?"),
        ("SELECT ':sku' -- :sku", ["sku"], "never uses the parameter 'sku'"),
        ("SELECT 1,\n'open", [], "never closes the ' on line 2"),
        ("SELECT /* /* */ 1", [], "never closes the /*"),
        ("SELECT $1", [], "has a numbered placeholder"),
        ("DELETE FROM bins \x00 WHERE false", [], "contains a NUL"),
        ("-- nothing\n;", [], "holds no SQL"),
    ],
)
def test_a_statement_that_does_not_fit_its_schema_is_refused(statement, declared, cause):
    assert f"statement: {cause}" in statement_problems(statement, *declared)


def test_parameters_may_be_declared_through_references_and_combinators():
    schema = {
        "$ref": "#/$defs/base",
        "oneOf": [{"properties": {"b": {}}}, {"properties": {"c": {}}}],
        "$defs": {"base": {"properties": {"a": {}}, "allOf": [{"$ref": "#"}]}},
    }
    assert not statement_problems("SELECT :a, :b, :c", schema=schema)


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ({"ids": [1, [2]]}, "ids[1]: must be a single value"),
        ({"ids": list(range(30_001))}, "ids: is too long"),
        ({"note": "a\x00b"}, "note: contains a NUL"),
        ({"note": {"encoding": "base64", "data": "*"}}, "note: has data that is not valid base64"),
        ({"extra": 1}, "extra: is not used"),
    ],
)
def test_a_value_that_cannot_be_bound_is_refused(params, problem):
    (found,) = SqlAdapter.check_params({"statement": "SELECT :note WHERE 1 IN :ids"}, params)
    assert str(found).startswith(problem)


def test_a_password_that_the_driver_would_cut_short_is_refused():
    assert [problem.field for problem in SqlAdapter.check_login(Login("basic", {}, "a\x00b"))] == ["secret"]


SQL_LIKE = st.text(":xE'\"`$-/*\\\n (),IN%", max_size=30)


@settings(derandomize=True, deadline=None)
@given(SQL_LIKE)
def test_quoted_text_and_comments_hide_parameters_and_stay_intact(text):
    hidden = [
        "'" + text.replace("'", "''") + "'",
        "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'",
        '"' + text.replace('"', '""') + '"',
        f"$tag${text}$tag$",
        "/* " + text.replace("*", "") + " */",
        "--" + text.replace("\n", "") + "\n",
    ]
    statement = parse("SELECT :a " + " ".join(hidden) + " :b::int")
    assert statement.names == ["a", "b"]
    assert statement.render({}, lambda *_: "?", {}) == "SELECT ? " + " ".join(hidden) + " ?::int"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(SQL_LIKE)
def test_any_text_is_parsed_or_refused_by_name(text):
    try:
        assert all(f":{name}" in text for name in parse(text).names)
    except InvalidInput as error:
        assert error.problems[0].field == "statement"
