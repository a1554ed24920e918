"""Masks personal data in text by its shape. Every pattern takes linear time.

Order numbers, tracking numbers and amounts are digits too, so a number needs its checksum or its usual grouping.
"""

import re
from collections.abc import Callable

from reach_base.long_text import substitute
from reach_base.redaction.secrets import MASK

# Not a part of a longer code or number. Only ASCII counts, as Chinese puts no space before a number.
_START = r"(?=[\d+(])(?<!\w)(?<!\w-)(?<!\d\.)"
_END = r"(?!\w|[.-]\d)"

_PHONE = re.compile(
    rf"""{_START}(?:
        \+(?!\d+\.\d\d?(?!\.?\d)|\d{{1,9}}(?![ .()-]{{0,2}}\d))[1-9](?:[ .()-]{{0,2}}\d){{7,14}}  # international
      | (?:(?:00)?86[ -]?)?1[3-9]\d(?:\d{{8}}|[ -]\d{{4}}[ -]\d{{4}})  # Chinese mobile
      | (?:0[1-9]\d\d?-|\(0[1-9]\d\d?\)\ ?)[2-9]\d{{6,7}}  # Chinese landline
      | (?:1[ .-])?(?:\([2-9]\d\d\)\ ?|[2-9]\d\d[ .-])\d{{3}}[ .-]\d{{4}}  # North American
    ){_END}""",
    re.ASCII | re.VERBOSE,
)
_LETTER = "A-Za-z0-9À-ɏЀ-ӿ"
_EMAIL = re.compile(
    rf"(?:(?<![{_LETTER}._%+-])[{_LETTER}._%+-]++|[一-鿿]{{1,4}})@(?:[{_LETTER}-]++\.)+[A-Za-z]{{2,}}",
)
_CARD = re.compile(
    rf"{_START}(?:(\d{{4}}(?:[ -]\d{{4}}){{3}})(?:[ -]\d{{3}})?|\d{{4}}[ -]\d{{6}}[ -]\d{{4,5}}|\d{{14,19}}){_END}",
    re.ASCII,
)
# One number in ten passes Luhn's check, so it must also begin as cards of its length do.
_ISSUED = re.compile(
    r"(?:4\d|5[1-5]|2[2-7]|35|6[045])\d{14}"  # Visa, Mastercard, JCB, Discover
    r"|62\d{14,17}|3[47]\d{13}|3[068]\d{12}"  # UnionPay, American Express, Diners Club
)
_RESIDENT_ID = re.compile(
    rf"{_START}[1-8]\d{{5}}(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\d{{3}}[\dXx]{_END}", re.ASCII
)
_SOCIAL_SECURITY = re.compile(rf"{_START}(?!000|666|9)\d{{3}}([ -])(?!00)\d\d\1(?!0000)\d{{4}}{_END}", re.ASCII)
_IBAN_COUNTRIES = (
    "AD|AE|AL|AT|AZ|BA|BE|BG|BH|BI|BR|BY|CH|CR|CY|CZ|DE|DJ|DK|DO|EE|EG|ES|FI|FK|FO|FR|GB|GE|GI|GL|GR|GT|HN|HR|HU|IE|IL|"
    "IQ|IS|IT|JO|KW|KZ|LB|LC|LI|LT|LU|LV|LY|MC|MD|ME|MK|MN|MR|MT|MU|NI|NL|NO|OM|PK|PL|PS|PT|QA|RO|RS|RU|SA|SC|SD|SE|SI|"
    "SK|SM|SO|ST|SV|TL|TN|TR|UA|VA|VG|XK|YE"
)
_IBAN = re.compile(
    rf"(?=[A-Z]{{2}}\d)\b(?:{_IBAN_COUNTRIES})\d\d(?:[A-Z\d]{{11,30}}|(?: [A-Z\d]{{4}}){{2,7}}(?: [A-Z\d]{{1,3}})?)\b",
    re.ASCII,
)
_SHORTEST_IBAN = 15


def mask_phones(text: str) -> str:
    return substitute(_PHONE, MASK, text)


def mask_emails(text: str) -> str:
    return substitute(_EMAIL, MASK, text) if "@" in text else text


def mask_cards(text: str) -> str:
    return substitute(_CARD, _masked_card, text)


def mask_id_numbers(text: str) -> str:
    text = substitute(_RESIDENT_ID, lambda match: MASK if _is_resident_id(match[0]) else match[0], text)
    return substitute(_SOCIAL_SECURITY, MASK, text)


def mask_ibans(text: str) -> str:
    return substitute(_IBAN, _masked_iban, text) if len(text) >= _SHORTEST_IBAN else text


# In the order in which to apply them: an address may hold a phone number, and a card's groups may look like one.
PRESETS: dict[str, Callable[[str], str]] = {
    "emails": mask_emails,
    "ibans": mask_ibans,
    "id_numbers": mask_id_numbers,
    "cards": mask_cards,
    "phones": mask_phones,
}


def _masked_iban(match: re.Match[str]) -> str:
    """Mask an IBAN that passes ISO 7064 MOD 97-10. The match's last groups may be words, such as a currency."""
    groups = match[0].split(" ")
    for count in range(len(groups), 0, -1):
        iban = "".join(groups[:count])
        digits = "".join(str(int(character, 36)) for character in iban[4:] + iban[:4])
        if len(iban) >= _SHORTEST_IBAN and int(digits) % 97 == 1:
            return " ".join([MASK, *groups[count:]])
    return match[0]


def _masked_card(match: re.Match[str]) -> str:
    # Three digits after four groups are either the end of a long number or its security code.
    return MASK if _is_card(match[0]) or _is_card(match[1] or "") else match[0]


def _is_card(text: str) -> bool:
    digits = text.replace(" ", "").replace("-", "")
    if not _ISSUED.fullmatch(digits):
        return False
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(digits[::-1])) % 10 == 0


def _is_resident_id(text: str) -> bool:
    """ISO 7064 MOD 11-2, in which X is ten."""
    values = (10 if digit in "Xx" else int(digit) for digit in text[::-1])
    return sum(value << place for place, value in enumerate(values)) % 11 == 1
