from reach_base.pages.display import yaml_text


def test_a_long_sentence_stays_on_one_line_for_the_browser_to_wrap():
    hint = "The service said no. " * 20 + "Read its reason."

    assert yaml_text({"hint": hint}) == f"hint: {hint}\n"
