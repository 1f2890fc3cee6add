import pytest

from modelyard.base.problems import UserError
from modelyard.local.weights.quants import choose_model, choose_projector, gguf_models, quant_of


def choose(files, wanted=None):
    return choose_model("a/b", gguf_models(files.split()), wanted)


@pytest.mark.parametrize(
    ("name", "quant"),
    [
        ("Qwen3-30B-A3B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"),
        ("llama-2-7b.Q5_K_M.gguf", "Q5_K_M"),
        ("Cydonia_24B_v4zk_Q4_K_M.gguf", "Q4_K_M"),
        ("model.i1-IQ2_XXS.gguf", "IQ2_XXS"),
        ("Q8_0/big-00001-of-00003.gguf", "Q8_0"),
        ("qwen2.5-7b-fp16-00001-of-00004.gguf", "F16"),
        ("gemma-BF16.gguf", "BF16"),
        ("QwQ-32B.gguf", ""),
    ],
)
def test_quants_are_read_from_names(name, quant):
    assert quant_of(name) == quant


@pytest.mark.parametrize(
    ("files", "wanted", "chosen"),
    [
        ("m-Q2_K.gguf m-Q4_0.gguf m-Q4_K_M.gguf m-Q8_0.gguf", None, "m-Q4_K_M.gguf"),
        ("m-Q2_K.gguf m-F16.gguf m-Q8_0.gguf", None, "m-Q8_0.gguf"),
        ("m.gguf mmproj-Q4_K_M.gguf imatrix.gguf", None, "m.gguf"),
        ("m-BF16.gguf m-F16.gguf", "f16", "m-F16.gguf"),
        ("m-Q6_K_L.gguf m-Q6_K.gguf", "Q6_K", "m-Q6_K.gguf"),
        ("m-UD-Q4_K_XL.gguf", "Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("m-q4_0-00001-of-00002.gguf m-q4_0-00002-of-00002.gguf m-q4_0.gguf", None, "m-q4_0.gguf"),
        ("a-Q4_0.gguf x/b-Q4_0.gguf", "b-Q4_0.gguf", "x/b-Q4_0.gguf"),
        ("x/b.gguf b.gguf", "b.gguf", "b.gguf"),
        ("m-00001-of-00002.gguf m-00002-of-00002.gguf", "m-00002-of-00002.gguf", "m-00001-of-00002.gguf"),
        ("m-BF16.gguf eagle3-m-Q8_0.gguf dflash-m-Q4_0.gguf mtp-m-Q4_0.gguf", None, "m-BF16.gguf"),
        ("m-NVFP4.gguf m-Q8_0.gguf", "nvfp4", "m-NVFP4.gguf"),
        ("m-Q4_K_M-imatrix.gguf m-Q8_0.gguf", None, "m-Q4_K_M-imatrix.gguf"),
        ("m.imatrix.IQ4_XS.gguf m.imatrix.gguf", None, "m.imatrix.IQ4_XS.gguf"),
        ("m-Q4_K_M-imat.gguf m-Q4_K_M.gguf m.i1-Q4_K_M.gguf", None, "m-Q4_K_M.gguf"),
        ("m-Q2_K.gguf m-BF16-imatrix.gguf imatrix-m-Q8_0.gguf m-imatrix_v2.gguf", None, "m-Q2_K.gguf"),
        ("m-Q4_0.gguf MTP/m-Q4_0-MTP.gguf", "Q4_0", "m-Q4_0.gguf"),
        ("m-Q8_0.gguf draft/tiny-Q4_0.gguf m-Q4_0-mtp.gguf m-DFlash-b16-Q4_K_M.gguf", None, "m-Q8_0.gguf"),
        ("m-MTP-Q4_K_M.gguf m-MTP-Q8_0.gguf", None, "m-MTP-Q4_K_M.gguf"),
        ("my-assistant-Q4_0.gguf other-Q8_0.gguf", None, "my-assistant-Q4_0.gguf"),
        ("m-IQ1_S.gguf m-IQ2_XXS.gguf m-Q2_K.gguf m-Q2_K_S.gguf", None, "m-Q2_K.gguf"),
        ("m-UD-IQ1_M.gguf m-UD-IQ2_M.gguf m-UD-IQ2_XXS.gguf m-UD-TQ1_0.gguf", None, "m-UD-IQ2_M.gguf"),
        ("m-Q8_0.gguf drafts/m-Q4_0.gguf MTP-heads/m-Q4_0.gguf m-Q4_0_MTP.gguf", None, "m-Q8_0.gguf"),
        ("m-Q4_0_4_4.gguf m-Q4_0_8_8.gguf m-Q5_K_M.gguf", None, "m-Q5_K_M.gguf"),
        ("m-Q4_0_QAT.gguf m-Q8_0.gguf", "Q4_0", "m-Q4_0_QAT.gguf"),
        ("m-IQ1_S.gguf m-NVFP4.gguf", None, "m-NVFP4.gguf"),
    ],
)
def test_the_file_that_is_chosen(files, wanted, chosen):
    assert choose(files, wanted) == chosen


def test_a_drafter_does_not_stand_in_for_a_quant_that_the_model_lacks():
    with pytest.raises(UserError, match=r"has no Q4_0\. It has: Q4_K_M\."):
        choose("m-Q4_K_M.gguf MTP/m-Q4_0-MTP.gguf", "Q4_0")


def test_a_missing_quant_lists_the_others():
    with pytest.raises(UserError, match=r"has no Q4_K\. It has: Q4_K_M, Q8_0"):
        choose("m-Q4_K_M.gguf m-Q8_0.gguf", "Q4_K")


@pytest.mark.parametrize("files", ["m-7b-Q4_0.gguf m-70b-Q4_0.gguf", "7b/m-Q4_0.gguf 70b/m-Q4_0.gguf"])
def test_several_models_in_one_repository_are_not_guessed_between(files):
    with pytest.raises(UserError, match="several models"):
        choose(files)


def test_a_file_name_that_several_folders_have_is_not_guessed_between():
    with pytest.raises(UserError, match="several models"):
        choose("7b/model.gguf 70b/model.gguf", "model.gguf")


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ("7b/m.gguf 7b/mmproj-F32.gguf 12b/m.gguf 12b/mmproj-F16.gguf", "7b/mmproj-F32.gguf"),
        ("7b/m.gguf 12b/m.gguf 12b/mmproj-F16.gguf", None),
        ("Q8_0/m.gguf mmproj-F16.gguf", "mmproj-F16.gguf"),
        ("m.gguf vision/mmproj-F16.gguf", "vision/mmproj-F16.gguf"),
        ("m.gguf mmproj-model-f16.gguf mmproj-F32.gguf", "mmproj-model-f16.gguf"),
    ],
)
def test_the_projector_is_the_nearest_one_that_is_not_another_models(files, chosen):
    assert choose_projector(files.split(), files.split()[0]) == chosen


def test_a_projector_named_for_the_model_wins():
    files = ["mmproj-a-F16.gguf", "mmproj-b-F32.gguf"]
    assert choose_projector(files, "b-Q4_0.gguf") == "mmproj-b-F32.gguf"
    assert choose_projector(files, "c-Q4_0.gguf") is None
    assert choose_projector(files[:1], "c-Q4_0.gguf") == "mmproj-a-F16.gguf"
