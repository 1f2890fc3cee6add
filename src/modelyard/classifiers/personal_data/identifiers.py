"""Numbers and names that identify someone, confirmed by a checksum or a label where shape is not enough."""

import ipaddress
import re

import phonenumbers
from stdnum import iban, luhn, numdb
from stdnum.br import cpf
from stdnum.ch import ssn as ahv
from stdnum.cn import ric
from stdnum.es import dni, nie
from stdnum.fi import hetu
from stdnum.fr import nir
from stdnum.it import codicefiscale
from stdnum.mx import curp
from stdnum.se import personnummer

from modelyard.classifiers.personal_data.shape import (
    WORD_STARTS,
    Shape,
    digits_of,
    has_digits,
    labelled,
    spelt_any_way,
)

# The libraries read these from disk on first use, which would be on the event loop.
phonenumbers.PhoneMetadata.load_all()
numdb.get("iban")
numdb.get("cn/loc")

_CARD = re.compile(r"[2-6]\d{13,18}|1800\d{11}|4\d{12}|(?:50(?:18|20|38)|5893|6304|6759|676[1-3])\d{8,9}")
_NOT_A_PHONE = re.compile(
    r"(?:19|20)\d\d[.-]\d\d?[.-]\d\d?\b.*|\d\d?[.-]\d\d?[.-](?:19|20)\d\d\b.*|\d+\.\d+|(?:19"
    r"|20)\d\d ?- ?(?:19|20)\d\d"
    r"|\d{1,3}(?:\.\d{1,3}){3}|\d{1,3}(?:[ .]?000)+|(?:\d[ .-]+)+\d|.* - .*"
)


def _is_card(text: str) -> bool:
    """Tries every run of digit groups, as the match may include a neighbour such as the expiry date."""
    groups = re.split("[ .-]", text)
    starts = [n for n, group in enumerate(groups) if len(group) >= 4]
    numbers = ("".join(groups[start:end]) for start in starts for end in range(start + 1, len(groups) + 1))
    return any(_CARD.fullmatch(number) and luhn.is_valid(number) for number in numbers)


def _is_iban(text: str) -> bool:
    groups = text.split()
    codes = ("".join(groups[:count]) for count in range(1, len(groups) + 1))
    return any(len(code) >= 15 and iban.is_valid(code, check_country=False) for code in codes)


def _is_phone(text: str) -> bool:
    return has_digits(7, 15)(text) and not _NOT_A_PHONE.fullmatch(text)


def _is_international_phone(text: str) -> bool:
    """A number in digit groups may have a typo and still count.

    A bare run of digits must be a possible number.
    """
    try:
        number = phonenumbers.parse(re.sub("^00", "+", text))
    except phonenumbers.NumberParseException:
        return False
    if text[1:].isdigit():
        return phonenumbers.is_possible_number(number)
    return _is_phone(text[1:]) and len(digits_of(text)) >= 8


def _is_someones_address(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (
        text.endswith("::")
        or address.is_loopback
        or address.is_unspecified
        or address.is_multicast
        or text[:4] == "255."
    )


_ALONE = r"(?<!\w)(?<![\da-f][.-])"
_ENDS = r"(?!\w|[.-]\d)"
_PHONE_ENDS = r"(?:(?=x\d)|(?!\w|[.-]\d))"
_PHONE = rf"(?<![\w$€£.])\(?\d[\d ()./-]{{5,18}}\d{_PHONE_ENDS}"
_GROUPED_PHONE = r"(?<![\w$€£.])(?<!\d )\(?\d{2,5}\)?(?:[ .-]\d{2,8}){1,4}" + _PHONE_ENDS
_DATE = r"\d{1,4}[/.-]\d\d?[/.-]\d{1,4}|\d\d?(?:st|nd|rd|th)?,? (?:of )?(?:[A-Za-z]{3,9},? )?(?:19|20)\d\d"
_BELIEFS = (
    "muslim|jewish|christian|catholic|protestant|hindu|buddhist|sikh|mormon|atheist|republican|democrat"
    "|socialist|communist|conservative|liberal"
)
_NAME_LABELS = spelt_any_way(
    "(?:first|last|given|family|full|middle|maiden|legal|sur|fore|patient|customer|employee|holder) name"
)
_TYPE_NAMES = (
    "String|Str|Optional|None|Text|Field|Column|Required|First|Last|Name|Full|Your|The|Enter|Email|Date"
)
_CHECKSUMMED_IDS = (
    (r"\d{3}\.\d{3}\.\d{3}-\d\d", cpf.is_valid),
    (r"756\.\d{4}\.\d{4}\.\d\d", ahv.is_valid),
    (r"[1-8]\d{5}(?:19|20)\d{9}[\dX]", ric.is_valid),
    (r"\d{8}-?[A-Z]", dni.is_valid),
    (r"[XYZ]-?\d{7}-?[A-Z]", nie.is_valid),
    (r"\d{6}[A-]\d{3}[\dA-Y]", hetu.is_valid),
    (r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d", nir.is_valid),
    (r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]", codicefiscale.is_valid),
    (r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d", curp.is_valid),
    (r"\d{6}-\d{4}", personnummer.is_valid),
    (r"[A-CEGHJ-PR-TW-Z]{2} \d\d \d\d \d\d [A-D]", bool),  # UK National Insurance: no checksum
)

SHAPES = (
    Shape(
        "EMAIL_ADDRESS",
        1,
        r"\S@[^\s.]+\.",
        r"(?u:@(?<=[\w.+-]@)(?<!\bgit@)(?<!\bnoreply@)(?<!\bno-reply@)(?:[\w-]{1,63}\.){1,6}(?!png"
        r"|jpe?g|svg)[^\W\d_]{2})",
    ),
    Shape(
        "EMAIL_ADDRESS",
        0.9,
        r"\Wdot\W|[\[(]at[\])]",
        r"(?i)\w(?: ?[\[(]at[\])] ?[\w-]{1,40}(?:\.| ?[\[(]dot[\])] ?| dot )[a-z]{2}"
        r"| at [\w-]{1,40} dot (?:com|org|net|edu|co|io)\b)",
    ),
    Shape(
        "CREDIT_CARD",
        1,
        r"\d{4}[ .-]?\d{3}",
        _ALONE + r"[1-6]\d{3}(?:\d{8,15}|(?:[ .-]\d{3,6}){2,4})(?!\w)",
        _is_card,
    ),
    labelled(
        "CREDIT_CARD",
        "cards?|cc|ccn|pan|visa|mastercard|amex|maestro|credit|debit",
        r"\b(?:\d{12,19}|\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5})" + _ENDS,
        score=0.95,
    ),
    Shape("IBAN_CODE", 1, r"\b[a-z]{2}\d\d ", r"\b[A-Za-z]{2}\d\d(?: [A-Za-z\d]{1,4}){3,8}\b", _is_iban),
    Shape("IBAN_CODE", 1, r"\b[a-z]{2}\d\d\w{11}", r"\b[A-Za-z]{2}\d\d[A-Za-z\d]{11,30}\b", _is_iban),
    labelled("IBAN_CODE", "iban", r"[A-Z]{2}\d\d(?: ?[A-Z\d]){11}", has_digits(8, 15)),
    Shape("US_SSN", 0.95, r"\d{3}-\d\d-\d{4}", _ALONE + r"(?!000|666)\d{3}-(?!00)\d\d-(?!0000)\d{4}" + _ENDS),
    labelled(
        "US_SSN",
        "ssns?|ss#|social security|soc sec|my social|itin",
        r"\d{3}[ .-]?\d\d[ .-]?\d{4}(?!\d)",
        score=0.95,
    ),
    *(Shape("NATIONAL_ID", 0.95, shape, _ALONE + shape + _ENDS, check) for shape, check in _CHECKSUMMED_IDS),
    labelled(
        "NATIONAL_ID",
        "national (?:id|identity|insurance)|id card|identity (?:card|number)|tax (?:id|number"
        "|file number)|taxpayer"
        "|social insurance|nino|ni number|aadhaa?r|pesel|bsn|cpf|dni|nif|nric|personnummer|steuer id",
        r"\d[\d .-]{5,16}\d",
        has_digits(6, 18),
    ),
    Shape(
        "PHONE_NUMBER",
        0.95,
        r"(?:\+|\b00)[1-9][\d ().-]{7}",
        r"(?:(?<![\w+])\+|(?<![\w.:-])(?<!\d )00(?=\d{1,3}[ -]))[1-9](?:[ ().-]{0,2}\d){7,14}" + _PHONE_ENDS,
        _is_international_phone,
    ),
    Shape(
        "PHONE_NUMBER",
        0.95,
        r"\d{3}[.-]\d{4}",
        _ALONE + r"(?:1[.-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}" + _PHONE_ENDS,
    ),
    Shape(
        "PHONE_NUMBER",
        0.9,
        r"\d{3} \d{3}[ -]\d{4}",
        _ALONE + r"(?<!\d )[2-9]\d\d [2-9]\d\d[ -]\d{4}(?! \d)" + _ENDS,
    ),
    Shape(  # with a trunk prefix
        "PHONE_NUMBER",
        0.9,
        r"\b0[1-9]\d*[ .-]\d\d",
        _ALONE + r"(?<!\d[ :])0[1-9]\d{0,3}[ .-]\d{2,8}(?:[ .]\d{2,6}|-\d{2,6}){0,3}(?! \d|:)" + _ENDS,
        lambda text: has_digits(9, 12)(text) and _is_phone(text) and not re.fullmatch(r"\d{5}-\d{4}", text),
    ),
    Shape(  # with an area code in brackets
        "PHONE_NUMBER",
        0.9,
        r"\(\d{2,5}\) ?-?\d{3}",
        r"(?<![\w)])\((?!19\d\d|20\d\d)\d{2,5}\)[ -]?\d{3,5}(?:[ -]\d{2,5}){1,2}" + _ENDS,
        has_digits(8, 12),
    ),
    labelled(
        "PHONE_NUMBER",
        "(?:tele|cell)?phones?|tel|telefon[oe]?|mobile|cell|fax|landline|msisdn|whatsapp"
        "|contact (?:number|no)"
        "|(?:call|reach|text|ring|contact) (?:me|him|her|us|them)|(?:my|his|her|their|our) number",
        _PHONE,
        _is_phone,
    ),
    labelled(
        "PHONE_NUMBER",
        "call(?:s|ed|ing)?|dial(?:l?ed|l?ing)?|ring|answering|reach(?:ed|able)?|contact|text(?:s|ed)?|sms"
        "|messages?|voicemail|hotline|office|desk|home|work",
        _GROUPED_PHONE,
        _is_phone,
    ),
    Shape(
        "PHONE_NUMBER",
        0.9,
        r"\d[ (-]+(?:mobile|cell|fax|office|home|work)",
        rf"(?P<value>{_GROUPED_PHONE})[ (-]{{1,3}}(?i:mobile|cell|fax|office|home|work)\b(?! [a-z])",
        _is_phone,
    ),
    Shape(
        "IP_ADDRESS",
        0.95,
        r"\d\.\d+\.\d+\.\d",
        r"(?<![\w.])(?<![=<>~]=)(?<!ersion[ =])(?<!ersion: )(?<!ersion.: .)(?<!ersion__ = .)(?<!ection[ -])"
        r"(?:\d{1,3}\.){3}(?!0/\d)\d{1,3}(?!\w|\.\d)",
        _is_someones_address,
    ),
    Shape(
        "IP_ADDRESS",
        0.95,
        r"[\da-f]{3}:[\da-f]*:",
        r"(?<![\w:])(?:[23fF][\da-fA-F]{3}(?::[\da-fA-F]{0,4}){2,7}|[\da-fA-F]{3,4}(?::[\da-fA-F]{1,4}){7})",
        _is_someones_address,
    ),
    labelled(
        "US_DRIVER_LICENSE",
        "driv(?:er['’]?s?|ing) licen[sc]e|licen[sc]e (?:number|no)|dl (?:number|no)|dln",
        r"\d[\d-]{4,15}",
    ),
    labelled(
        "PASSPORT",
        "passport|passeport|pasaporte|(?:reise)?pass(?:nummer|nr)|reisepass",
        r"\d[A-Z\d]{5,9}\b",
        hint=r"\d",
    ),
    labelled(
        "BANK_ACCOUNT",
        "bank account|acc(?:oun)?t (?:number|num|no)|routing (?:number|no)",
        r"\d[\d -]{6,20}\d",
    ),
    labelled(
        "MEDICAL_RECORD",
        "mrn|medical record|patient (?:id|number|no)|nhs (?:number|no)|medicare (?:number|id)",
        r"\d[\d -]{3,15}\d",
    ),
    labelled(
        "DATE_TIME",
        "dob|date of birth|birth date|birthday|born|geburtsdatum|date de naissance|fecha de nacimiento",
        rf"{_DATE}|\b(?:19|20)\d\d[01]\d[0-3]\d\b",
        hint=r"\d\d",
    ),
    Shape(
        "PERSON",
        0.9,
        _NAME_LABELS,
        rf"""{WORD_STARTS}(?i:{_NAME_LABELS})(?:["'*]{{0,2}} ?(?:[:=?>|\t]|is|was|\r?\n)[\s"'*\[]{{0,12}})"""
        rf"(?!{_TYPE_NAMES})[A-ZÀ-ÞĀ-ŽА-Я](?u:[^\W\d_A-Z]{{1,30}}\b)(?![(\[:<]|\.\w| \w{{1,12}}:"
        rf"| [a-z]{{1,20}}\b(?!=))",
        is_labelled=True,
    ),
    Shape(
        "AGE",
        0.9,
        "years?[ -]old",
        r"(?i)\b(?:i am|i'm|s?he is|s?he's|patient is) (?:an? )?\d{1,3}[ -]years?[ -]old",
    ),
    Shape(
        "NRP", 0.9, _BELIEFS, rf"(?i)\b(?:i am|i'm|s?he is|s?he's) (?:an? )?(?:\w{{1,12}} )?(?:{_BELIEFS})\b"
    ),
)
