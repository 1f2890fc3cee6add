import itertools
import random

import pytest

from modelyard.base.problems import UserError
from modelyard.cluster.naming.public_ids import ModelIdentity, PublicIds

A, B, C = (ModelIdentity("config", weights) for weights in "ABC")
UNHASHED = ModelIdentity("config", None)


def assign(ids, taken=(), away=(), broken=(), **holders):
    """Each node's oldest ID."""
    assigned = ids.assign("llm", holders, set(taken).__contains__, away, broken)
    return {node: name for name, nodes in reversed(assigned.items()) for node in nodes}


def test_identical_models_share_an_id_and_others_are_indexed():
    assert assign(PublicIds(), master=A, n1=B, n2=A, n3=C) == {
        "master": "llm",
        "n1": "llm-2",
        "n2": "llm",
        "n3": "llm-3",
    }


def test_an_index_skips_real_names():
    assert assign(PublicIds(), taken=["llm-2"], n1=A, n2=B)["n2"] == "llm-3"


def test_a_real_name_that_comes_later_does_not_take_an_id_that_is_in_use():
    ids = PublicIds()
    assign(ids, n1=A, n2=B)
    assert ids.assign("llm-2", {"n3": C}, lambda name: False) == {"llm-2-2": ["n3"]}


def test_ids_survive_a_restart_in_any_order_of_joining():
    ids = PublicIds()
    assign(ids, n1=A, n2=B)
    ids = PublicIds(ids.encode())
    assert assign(ids, n2=B) == {"n2": "llm-2"}
    assert assign(ids, n0=C, n2=B) == {"n0": "llm-3", "n2": "llm-2"}
    assert assign(ids, n0=C, n1=A, n2=B) == {"n0": "llm-3", "n1": "llm", "n2": "llm-2"}


@pytest.mark.parametrize(("late", "expected"), [(A, "llm"), (B, "llm-2")])
@pytest.mark.parametrize("between", [{"n1": A, "n2": UNHASHED}, {"n1": UNHASHED, "n2": "late"}])
def test_no_id_flips_when_hashes_come_late(late, expected, between):
    ids = PublicIds()
    assert assign(ids, n1=UNHASHED, n2=UNHASHED) == {"n1": "llm"}
    assert assign(ids, **{node: late if it == "late" else it for node, it in between.items()}) == {
        "n1": "llm"
    }
    assert assign(ids, n1=A, n2=late) == {"n1": "llm", "n2": expected}


def test_different_settings_need_no_hash_to_be_told_apart():
    assert assign(PublicIds(), n1=UNHASHED, n2=ModelIdentity("other", None)) == {"n1": "llm", "n2": "llm-2"}


def test_nobody_waits_for_the_hash_of_a_node_that_left():
    ids = PublicIds()
    assign(ids, n1=UNHASHED)
    assert assign(ids, n2=B) == {"n2": "llm"}


def test_an_edit_renames_nothing():
    ids = PublicIds()
    assign(ids, n1=A, n2=B)
    assert assign(ids, n1=ModelIdentity("edited", "A"), n2=C) == {"n1": "llm", "n2": "llm-2"}


def test_a_change_made_node_by_node_ends_under_the_old_id():
    ids = PublicIds()
    assign(ids, n1=A, n2=A)
    assert assign(ids, n1=B, n2=A) == {"n1": "llm-2", "n2": "llm"}
    assert assign(ids, n1=B, n2=B) == {"n1": "llm", "n2": "llm"}


def test_a_copy_that_is_hashed_again_stands_back_only_if_another_can_answer():
    ids = PublicIds()
    assign(ids, n1=A, n2=A)
    assert assign(ids, n1=UNHASHED, n2=A) == {"n2": "llm"}
    assert assign(ids, n1=UNHASHED) == {"n1": "llm"}


def test_copies_that_are_all_hashed_again_do_not_answer_for_each_other():
    ids = PublicIds()
    assign(ids, n1=A, n2=A)
    assert assign(ids, n1=UNHASHED, n2=UNHASHED) == {"n1": "llm"}
    assert assign(ids, n1=A, n2=B) == {"n1": "llm", "n2": "llm-2"}


def test_a_copy_that_is_hashed_again_does_not_answer_beside_a_newcomer():
    ids = PublicIds()
    assign(ids, n1=A)
    assert assign(ids, n1=UNHASHED, n2=A) == {"n1": "llm"}
    assert assign(ids, n1=A, n2=A) == {"n1": "llm", "n2": "llm"}


def test_nobody_waits_for_the_hash_of_a_node_that_is_away_or_takes_its_id():
    ids = PublicIds()
    assign(ids, n1=UNHASHED)
    assert assign(ids, away=["n1"], n1=UNHASHED, n2=A) == {"n1": "llm", "n2": "llm-2"}
    assert ids.assign("llm", {"n1": A, "n2": A}, lambda name: False) == {"llm": ["n1", "n2"], "llm-2": ["n2"]}


def test_a_broken_copy_has_the_id_only_until_a_working_one_comes():
    ids = PublicIds()
    assert assign(ids, broken=["master"]) == {"master": "llm"}
    assert assign(ids, broken=["master"], n1=A) == {"n1": "llm"}
    assert assign(ids, broken=["n1"], n2=B) == {"n1": "llm", "n2": "llm-2"}
    assert assign(ids, n1=A, n2=B) == {"n1": "llm", "n2": "llm-2"}


@pytest.mark.parametrize("seed", range(20))
def test_an_id_is_never_shared_unless_the_hashes_are_known_to_agree(seed):
    ids, choose = PublicIds(), random.Random(seed).choice
    for _ in range(200):
        states = {node: choose([A, A, B, UNHASHED, UNHASHED, None]) for node in ("n1", "n2", "n3")}
        assigned = assign(ids, **{node: it for node, it in states.items() if it})
        for one, other in itertools.combinations(assigned, 2):
            assert assigned[one] != assigned[other] or states[one] == states[other] != UNHASHED


def test_a_damaged_file_is_reported_and_not_overwritten(tmp_path):
    file = tmp_path / "public-ids.json"
    file.write_text('{"version": 2, "ids": {}}')
    with pytest.raises(UserError, match="Mend it, or restore it"):
        PublicIds.read(file)
