"""Postal addresses: a house number with a word for a street, a flat, a box, or words that announce one."""

from modelyard.classifiers.personal_data.shape import Shape, labelled

_ENGLISH = (
    "Street|St|Str|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Way|Place|Pl"
    "|Terrace|Parkway|Pkwy"
    "|Square|Sq|Crescent|Close|Highway|Hwy|Circle|Trail|Alley|Plaza|Gardens|Grove|Mews|Turnpike|Parade|Quay"
)
_PLAINLY_STREETS = "street|avenue|boulevard|blvd|ave|rd|st|str|road|crescent|parkway"
# Words that stand before the street's name, as in Romance and Slavic languages.
_LEADING = (
    r"rue|avenue|avenida|avda\.?|av\.|boulevard|bd\.?|chemin|allée|impasse|quai|rua|travessa"
    r"|praça|largo|estrada"
    r"|alameda|calle|c/|carrer|carretera|ctra\.|camino|paseo|viale|piazza|piazzetta|corso|vicolo"
    r"|strada|ul\.|ulica"
    r"|aleja|jalan|jl\.|ул\.|улица|проспект|οδός|λεωφόρος"
)
# Words that end it, as in Germanic languages, Finnish and Hungarian.
_JOINED = (
    r"stra(?:ß|ss)e|str\.|gasse|platz|allee|damm|weg|straat|laan|plein|gracht|dreef|vej|gade"
    r"|stræde|veien|vegen"
    r"|gatan|gata|vägen|gränd|katu|kuja|ntie|braut|vegur|stræti|straeti"
)
_TRAILING = (
    r"u\.|utca|út|útja|tér|rkp\.|krt\.|körút|straße|strasse|allee|vei|väg|gate|terrasse|ulica"
    r"|cesta|sokak|caddesi"
)
_WORD = r"(?u:[^\W\d_][\w.'’-]{0,24})"
_CAPITALIZED = r"(?u:[^\W\d_a-z][\w.'’-]{0,24})"
_HOUSE = r"\d{1,5}[A-Za-z]?\b(?![.,]\d|%)"
_NUMBER_STARTS = r"(?<![\w$.,-])"
_NOT_A_STREET = (
    r"(?!(?:the|a|an|of|to|in|on|at|and|or|is|for|per|from|by|with|miles?|km|feet|meters?|bits?|bytes?)\b)"
)
_UNITS = r"apt\.?|apartment|suite|ste\.|flat|unit"
_STATES = (
    "A[AEKLPRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI"
    "|S[CD]|T[NX]|UT|V[AT]|W[AIVY]"
)
_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}\b|[A-Z]\d[A-Z] \d[A-Z]\d\b"  # British, Canadian


def _address(hint: str, pattern: str) -> Shape:
    return Shape("STREET_ADDRESS", 0.9, hint, pattern)


SHAPES = (
    _address(
        rf"(?-i: (?:{_ENGLISH}|{_ENGLISH.upper()})\b)",
        rf"\b{_HOUSE},? (?:(?:{_CAPITALIZED}|\d{{1,4}}(?:st|nd|rd|th)?) ){{1,4}}(?:{_ENGLISH}"
        rf"|{_ENGLISH.upper()})\b",
    ),
    _address(
        rf" (?:{_PLAINLY_STREETS})\b",
        rf"{_NUMBER_STARTS}\d{{2,5}} (?:{_NOT_A_STREET}{_WORD} ){{1,3}}(?:\d{{1,4}} )?"
        rf"(?:{_PLAINLY_STREETS})\b(?![(=_]| =)",
    ),
    _address(
        rf"(?:^|[\s\"])(?:{_LEADING}|via) ",
        rf"(?<![\w/.])(?:(?iu:{_LEADING})"
        rf"|Via(?= [A-Zd])) (?:{_NOT_A_STREET}{_WORD} ){{0,4}}{_WORD},? (?:n[º°.o] ?)?{_HOUSE}"
        rf"|\b{_HOUSE},? (?iu:{_LEADING}) {_WORD}",
    ),
    _address(rf"(?:{_JOINED}) \d", rf"(?iu:[^\W\d_]{{2}}-?(?:{_JOINED})) {_HOUSE}"),
    _address(
        rf" (?:{_TRAILING}) \d", rf"(?<!\w){_CAPITALIZED} (?:{_WORD} )?(?!gate)(?iu:{_TRAILING}) {_HOUSE}"
    ),
    _address(
        rf"\b(?:{_UNITS}) #?\d",
        rf"(?i)\bapt\.? #?\d{{1,5}}[a-z]?\b|\d[^\n]{{0,40}}[\s,>]{{1,6}}suite #?\d{{2,5}}\b"
        rf"|\b(?:{_UNITS}) #?\d{{1,5}}[a-z]?,? (?:box \d|\d{{1,4}} [a-z]{{3,20}} [a-z]{{2,20}},)",
    ),
    _address(
        r"box \d|postfach|[adf]po a[aep]",
        r"(?i)\b(?:p\.? ?o\.? box|postfach|psc \d{1,5},? box) \d|\b[adf]po a[aep] \d{5}",
    ),
    _address(r"(?-i:[A-Z]{2} \d{5})", rf"[A-Za-z]\s?, (?:{_STATES}) \d{{5}}\b"),
    labelled(
        "STREET_ADDRESS",
        "(?:home|street|postal|mailing|billing|shipping|delivery|my|his|her|our|your|new) address|street"
        "|(?:lives?|lived|living|resides?|located) (?:at|on)|(?:ship|deliver)(?:ed)? to",
        rf"{_NUMBER_STARTS}\d{{1,5}},? (?:\d{{1,5}} )?{_CAPITALIZED} \S"
        rf"|(?<=[\"\s]){_CAPITALIZED} \d{{1,4}}[a-z]?[,\"\n]",
        hint=r"\d",
    ),
    labelled(
        "STREET_ADDRESS",
        "address|addr|lives? at",
        rf"{_NUMBER_STARTS}\d{{1,5}} (?:(?:\w{{1,20}} ){{1,3}}(?i:{_ENGLISH})\b"
        rf"|{_CAPITALIZED} (?:{_CAPITALIZED}|\d))",
        hint=r"\d ",
    ),
    Shape("ZIP_CODE", 0.9, r"(?-i:[A-Z]\d[A-Z\d]? \d[A-Z])", rf"(?<=[a-z,] )(?:{_POSTCODE})"),
    labelled(
        "ZIP_CODE",
        "zip|zip code|postal code|post code",
        r"\b(?:\d{5}\b|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z])",
        hint=r"\d",
    ),
)
