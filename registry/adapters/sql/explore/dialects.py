"""What a query may use on each kind of database, and how names are spelt there.

A function is listed only if it computes from its arguments alone. None reads a table, a file or a setting, or waits.
"""

import re
import string
from dataclasses import dataclass, field, replace

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True)
class Dialect:
    # As sqlglot knows it.
    name: str
    title: str
    quote_mark: str
    functions: frozenset[str]
    # The types that a value may be cast to. A table's name is a type too, and would show its columns.
    types: re.Pattern[str]
    # Ends a subquery so that the database applies no outer condition inside it.
    fence: str
    # Functions that stand for a table, with their columns. None is one that is named after the table's alias.
    table_functions: dict[str, tuple[str | None, ...]] = field(default_factory=dict)

    @property
    def is_postgres(self) -> bool:
        return self.name == "postgres"

    @property
    def is_mysql(self) -> bool:
        return self.name == "mysql"

    def quote(self, name: str) -> str:
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark

    def key(self, name: str, quoted: bool = True) -> str:
        """Return the form in which the database compares a name."""
        if self.is_mysql:
            return name.lower()
        return name if self.is_postgres and quoted else name.translate(_ASCII_LOWER)


_EVERYWHERE = words("""
    count sum avg min max coalesce nullif
    row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value
    abs sign round ceil ceiling floor mod pow power sqrt exp ln log log10 pi degrees radians
    sin cos tan asin acos atan atan2 length lower upper ltrim rtrim replace substr date
""")
_ON_SERVERS = _EVERYWHERE | words("""
    greatest least stddev stddev_pop stddev_samp variance var_pop var_samp bit_and bit_or bit_xor cot
    concat concat_ws left right lpad rpad repeat reverse ascii char_length character_length octet_length bit_length
    regexp_replace regexp_substr regexp_instr now current_time current_timestamp localtime localtimestamp
""")
_SIZE = r"(?: \( \d+(?: , \d+)? \))?"

_POSTGRES_TABLES: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(words("generate_series generate_subscripts unnest regexp_split_to_table string_to_table"), (None,)),
    **dict.fromkeys(("json_object_keys", "jsonb_object_keys", "jsonb_path_query"), (None,)),
    **{f"{kind}_array_elements{end}": ("value",) for kind in ("json", "jsonb") for end in ("", "_text")},
    **{f"{kind}_each{end}": ("key", "value") for kind in ("json", "jsonb") for end in ("", "_text")},
}
# Part of PostgreSQL's grammar, and so in no schema.
POSTGRES_SYNTAX = words("""
    all coalesce nullif greatest least grouping array row current_time current_timestamp localtime localtimestamp
""")
POSTGRES = Dialect(
    "postgres",
    "PostgreSQL",
    '"',
    _ON_SERVERS.union(
        POSTGRES_SYNTAX,
        _POSTGRES_TABLES,
        words("""
            string_agg array_agg bool_and bool_or every any_value mode percentile_cont percentile_disc corr
            covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_count regr_avgx regr_avgy
            trunc div cbrt gcd lcm width_bucket random scale trim_scale num_nulls num_nonnulls
            btrim initcap strpos split_part starts_with translate chr md5 format to_hex encode decode
            regexp_match regexp_matches regexp_like regexp_count regexp_split_to_array
            age date_part date_trunc date_bin isfinite justify_days justify_hours justify_interval timezone
            make_date make_time make_timestamp make_timestamptz make_interval to_char to_date to_number to_timestamp
            array_length array_lower array_upper array_position array_positions array_append array_prepend array_cat
            array_remove array_replace array_to_string string_to_array cardinality
            daterange tsrange tstzrange numrange int4range int8range isempty
            to_json to_jsonb json_agg jsonb_agg json_object_agg jsonb_object_agg json_build_object jsonb_build_object
            json_build_array jsonb_build_array json_array_length jsonb_array_length json_typeof jsonb_typeof
            json_extract_path jsonb_extract_path json_extract_path_text jsonb_extract_path_text jsonb_exists
            jsonb_path_exists jsonb_path_query_first jsonb_path_query_array jsonb_strip_nulls
            to_tsvector to_tsquery plainto_tsquery websearch_to_tsquery ts_rank
        """),
    ),
    re.compile(
        r"(?:smallint|integer|bigint|int[248]?|numeric|decimal|real|float[48]?|double precision|money|bool(?:ean)?"
        r"|text|varchar|char(?:acter)?(?: varying)?|bytea|uuid|jsonb?|inet|date|time(?:stamp)?(?:tz)?|interval"
        rf"|(?:date|ts|tstz|num|int4|int8)range|tsvector|tsquery){_SIZE}(?: with(?:out)? time zone)?(?: \[ \])*"
    ),
    "OFFSET 0",
    _POSTGRES_TABLES,
)

# A name that is not built in would run a stored function, so each of these two has only its own.
_BOTH_MYSQLS = _ON_SERVERS | words("""
    if ifnull isnull std truncate rand log2 conv hex crc32 format
    instr locate mid substring_index lcase ucase field find_in_set elt strcmp soundex space insert
    curdate curtime current_date utc_date utc_time utc_timestamp time timestamp convert_tz
    year quarter month monthname week weekofyear yearweek day dayname dayofmonth dayofweek dayofyear weekday
    hour minute second microsecond last_day date_add date_sub adddate subdate addtime subtime datediff timediff
    timestampadd timestampdiff period_add period_diff date_format time_format str_to_date makedate maketime
    from_days to_days to_seconds from_unixtime unix_timestamp sec_to_time time_to_sec
    json_extract json_unquote json_value json_contains json_contains_path json_keys json_length json_type json_valid
    json_search json_overlaps json_object json_array json_arrayagg json_objectagg
""")
MYSQL = Dialect(
    "mysql",
    "MySQL",
    "`",
    _BOTH_MYSQLS | words("any_value grouping regexp_like bin_to_uuid uuid_to_bin"),
    re.compile(
        r"(?:(?:un)?signed(?: int(?:eger)?)?|int(?:eger)?|decimal|double|float|real|n?char|varchar|binary|json"
        rf"|date|datetime|time|timestamp|year){_SIZE}"
    ),
    f"LIMIT {2**63 - 1}",
)
MARIADB = replace(
    MYSQL, title="MariaDB", functions=_BOTH_MYSQLS | words("md5 median percentile_cont percentile_disc json_query")
)

SQLITE = Dialect(
    "sqlite",
    "SQLite",
    # In double quotes, a name that SQLite cannot resolve would be read as text.
    "`",
    _EVERYWHERE
    | words("""
        total group_concat string_agg ifnull iif typeof trunc log2 random
        instr substring trim concat concat_ws printf format char unicode hex quote like glob octet_length
        time datetime julianday unixepoch strftime timediff
        json json_extract json_type json_valid json_array_length json_array json_object json_quote
        json_group_array json_group_object
    """),
    re.compile(
        r"(?:int(?:eger)?|bigint|real|float|double(?: precision)?|numeric|decimal|boolean|text|varchar|char|blob"
        rf"|date|datetime|timestamp){_SIZE}"
    ),
    "LIMIT -1 OFFSET 0",
    dict.fromkeys(("json_each", "json_tree"), ("key", "value", "type", "atom", "id", "parent", "fullkey", "path")),
)
