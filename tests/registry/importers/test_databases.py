"""`reach import` of a database."""

from contextlib import redirect_stdout
from io import StringIO

import pytest
from django.core.management import call_command

from registry.models import Capability, Service
from tests.support import company as companies
from tests.support.cast import configure


@pytest.fixture
def company(store, tmp_path):
    with companies.on_sqlite(tmp_path) as made:
        yield made


def run(*arguments):
    with redirect_stdout(StringIO()) as out:
        call_command("import", "--service", "company", *arguments)
    return out.getvalue()


def refusal(*arguments):
    with pytest.raises(SystemExit) as raised:
        run(*arguments)
    assert not Capability.objects.exists()
    return str(raised.value)


def opened():
    return {each.name: (each.state, each.routes.get().endpoint["tables"]) for each in Capability.objects.all()}


def test_it_makes_both_tools_for_the_chosen_columns_and_a_later_import_chooses_anew(company):
    said = run(company.url, "--table", "staff: id, name", "--table", "payroll", "--table", "orders:*")

    tables = {"staff": ["id", "name"], "payroll": ["id", "bonus"], "orders": "*"}
    assert opened() == dict.fromkeys(("describe_company", "query_company"), ("draft", tables))
    assert "staff (id, name); payroll (id, bonus); orders (every column, also those added later)" in said
    assert Service.objects.get().config == {"url": company.url}
    assert "in SQLite syntax" in Capability.objects.get(name="query_company").description

    run("--table", "staff:name", "--activate")
    assert opened() == dict.fromkeys(("describe_company", "query_company"), ("active", {"staff": ["name"]}))
    assert "No changes" in run("--table", "staff:name")

    run("--table", "*", "--table", "staff:id")
    tables = opened()["query_company"][1]
    assert (len(tables), tables["staff"], tables["badges"]) == (6, ["id"], ["badge_no", "label"])


def test_nothing_is_opened_without_a_clear_choice(company):
    assert "payroll: id, bonus" in refusal(company.url, "--activate")
    assert "did you mean 'staff'?" in refusal(company.url, "--table", "staf")
    assert "no column 'nmae'; did you mean 'name'?" in refusal(company.url, "--table", "staff:nmae")
    assert "give staff once" in refusal(company.url, "--table", "staff:")
    assert "give staff once" in refusal(company.url, "--table", "staff:id", "--table", "staff")
    assert not Service.objects.exists()


def test_a_server_is_asked_with_its_credential_and_never_as_a_superuser(store, postgres):
    with companies.on_postgres(postgres) as company:
        assert "Register it with its credential first" in refusal(company.url, "--table", "staff")
        assert postgres.password not in refusal(postgres.url(), "--table", "staff")
        manifest = company.manifest()
        superuser = manifest["credentials"][0] | {"secret": postgres.password, "config": {"username": postgres.user}}
        configure(**manifest | {"credentials": [superuser]})
        assert "superuser's login" in refusal("--table", "staff")

        configure(**manifest)
        run("--table", "badges")
    assert opened()["query_company"] == ("draft", {"badges": ["badge_no", "label"]})
