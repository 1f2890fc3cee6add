from tests.support.learned import signal

__all__ = ["signal"]

PEOPLE = [
    "Could you move the review with Ingrid to the afternoon?",
    "pls send the invoice to fatima rahman today",
    "INVOICE FOR MARGARET OKAFOR",
    "Attendees: O'Brien, Fatima; Kowalski, Jan",
    "Договор подписал Дмитрий Соколов",
    "Our patient George Washington missed his visit",
    "Kaczmarek has not signed yet",
    "Has John Smith paid?",
    "My daughter Chloe weighs 20 kg. How much is 5 mg a kilo?",
    "Priya Raman owes 3 months at $900. How much is that?",
    "Compare Albert Einstein with Tomasz Nowak",
]
SUBJECTS = [
    "Tell me about Albert Einstein",
    "Why did President Abraham Lincoln go to the theatre?",
    "Write a poem in which Harry Potter flies. Harry should win.",
    "Janet has 3 apples and buys 4 more. How many does Janet have?",
    "Who wrote it? A. Ban Zhao B. Liu Xiang C. Karen Horney D. Nobody",
    "You are Claude, and you write Julia and Ruby",
    "def read(name: str) -> Json:\n    if name:\n        pass\n    elif kind:",
    "please mark the bill as paid and grant access",
]


async def test_private_people_count_and_subjects_do_not(signal):
    read = await signal("pii", "pii", [{"name": "p", "pii_types_allowed": ["GPE", "ORGANIZATION"]}])
    assert [text for text in PEOPLE + SUBJECTS if (await read(text)).matches] == PEOPLE
