import pytest

from modelyard.classifiers.personal_data.finding import find_shapes


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("write to Ann.Lee+news@mail.example.co.uk.", "EMAIL_ADDRESS"),
        ("pay with 4111111111111111", "CREDIT_CARD"),
        ("4111-1111-1111-1111 123", "CREDIT_CARD"),
        ("3782 822463 10005", "CREDIT_CARD"),
        ("order 1234 4111 1111 1111 1111", "CREDIT_CARD"),
        ("my card is 1234 5678 9012 3456", "CREDIT_CARD"),
        ("send it to DE89 3704 0044 0532 0130 00 now", "IBAN_CODE"),
        ("GB82WEST12345698765432", "IBAN_CODE"),
        ("it is 219-09-9999.", "US_SSN"),
        ("SSN: 219099999", "US_SSN"),
        ('{"user_ssn": "219099999"}', "US_SSN"),
        ("(415) 555-2671", "PHONE_NUMBER"),
        ("ring me on 0161 496 0000", "PHONE_NUMBER"),
        ("My social is 536 22 8726", "US_SSN"),
        ("it is 312 555 0148", "PHONE_NUMBER"),
        ("+49 30 901820", "PHONE_NUMBER"),
        ("my phone number is 07700 900123", "PHONE_NUMBER"),
        ("我的电话是415-555-2671谢谢", "PHONE_NUMBER"),
        ("from 203.0.113.7:443", "IP_ADDRESS"),
        ("client_ip=203.0.113.7", "IP_ADDRESS"),
        ("from 2001:db8::8a2e:370:7334", "IP_ADDRESS"),
        ("at 221B Baker Street", "STREET_ADDRESS"),
        ("I was born on March 3, 1988", "DATE_TIME"),
        ("DOB 1988-03-03", "DATE_TIME"),
        ("passport no. X1234567", "PASSPORT"),
        ("I'm 34 years old", "AGE"),
        ("it is 6759 0000 0000", "CREDIT_CARD"),
        ("4222222222222", "CREDIT_CARD"),
        ("gb82west12345698765432", "IBAN_CODE"),
        ("+41 (0)44 668 18 00", "PHONE_NUMBER"),
        ("0049 30 901820", "PHONE_NUMBER"),
        ("415.555.2671x204", "PHONE_NUMBER"),
        ("06.12.34.56.78", "PHONE_NUMBER"),
        ("(11) 3456-7890", "PHONE_NUMBER"),
        ("I dialled 2345 6789 twice", "PHONE_NUMBER"),
        ("GET /signup?to=ann%40example.org", "EMAIL_ADDRESS"),
        ("jo dot baker at example dot com", "EMAIL_ADDRESS"),
        ("peer=203.0.113.7", "IP_ADDRESS"),
        ("390.533.447-05", "NATIONAL_ID"),
        ("es 12345678Z", "NATIONAL_ID"),
        ("in der Lindenstraße 12", "STREET_ADDRESS"),
        ("12 rue de la Paix", "STREET_ADDRESS"),
        ("Calle de Alcalá, 45", "STREET_ADDRESS"),
        ("48 alder road", "STREET_ADDRESS"),
        ("P.O. Box 12", "STREET_ADDRESS"),
        ("Springfield, IL 62704", "STREET_ADDRESS"),
    ],
)
def test_personal_data_is_found(text, kind):
    assert list(find_shapes(text)) == [kind]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "DE89 3704 0044 0532 0130 01",
        "000-12-3456",
        "listen on 127.0.0.1 or 0.0.0.0, mask 255.255.255.0",
        "numpy==1.2.3.4 and version 10.0.1.2 and 999.1.1.1",
        "git clone git@example.org:a/b; logo@2x.png; @app.route; react@18.2.0",
        "at 2024-01-15 12:30:45, 1705321845000 ms, 550e8400-e29b-41d4-a716-446655440000",
        "pi is 3.141592653589793 and x = +12345.678901",
        "Tell me 10000000 divided by 4; the cellar holds 1200 1300 bottles",
        "390.533.447-06 and 12345678A",
        "allow 192.168.0.0/16; see section 7.1.1.1",
        "called on 2024-01-15, message 01-02-2024 10:30, at work 1990-2005",
        "Co-Authored-By: a bot <noreply@example.org>",
        "a 12 mile road, sent via HTTP 2, in unit 3 of the test suite",
    ],
)
def test_lookalikes_are_not(text):
    assert not find_shapes(text)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("It is 219\u201109\u20119999", "US_SSN"),
        ("It is 219\u201309\u20139999", "US_SSN"),
        ("id,dob\n1,19880303", "DATE_TIME"),
        ("Geburtsdatum: 03.03.1988", "DATE_TIME"),
        ("Reisepassnummer: C01X00T47", "PASSPORT"),
    ],
)
def test_typeset_dashes_compact_dates_and_other_languages(text, kind):
    assert kind in find_shapes(text)
