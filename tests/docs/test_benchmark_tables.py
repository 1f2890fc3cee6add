from benchmarks.__main__ import write_section


def test_a_table_that_one_page_takes_is_left_out_of_the_other(tmp_path):
    pages = detail, summary = tmp_path / "detail.md", tmp_path / "summary.md"
    detail.write_text("<!-- benchmark relay -->\nold\n<!-- end -->")
    summary.write_text("<!-- benchmark relay, table 2 -->\nold\n<!-- end -->")
    for output in ("| a |\n\n| b |\n\n| c |\n", None):
        write_section("relay", output, pages)
        assert detail.read_text() == "<!-- benchmark relay -->\n\n| a |\n\n| c |\n\n<!-- end -->"
        assert summary.read_text() == "<!-- benchmark relay, table 2 -->\n\n| b |\n\n<!-- end -->"
